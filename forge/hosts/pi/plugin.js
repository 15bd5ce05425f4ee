// A pi that this one starts finds this variable, and so knows whose subagent it is.
const PARENT_VARIABLE = "PI_FORGE_PARENT";
const parentSession = (globalThis[Symbol.for("forge-budget.parent")] ??=
  process.env[PARENT_VARIABLE] ?? "");

function messageOf(context) {
  const sessions = context.sessionManager;
  const own = sessions.getSessionId();
  const log = sessions.getSessionFile();
  const session = (!log && parentSession) || own;
  process.env[PARENT_VARIABLE] = session;
  const message = { session_id: session, agent_id: session === own ? null : own, cwd: context.cwd };
  if (log) return { ...message, transcript_path: log };
  const rows = sessions.getEntries();
  const lastReply = rows.findLastIndex((row) => row.message?.role === "assistant");
  return { ...message, rows: rows.map((row, at) => withoutConversation(row, at > lastReply)) };
}

/** Return a row of a session that has no log, less all that Forge does not need to count it. */
function withoutConversation(row, isRecent) {
  const { type, id, timestamp, provider, model, modelId, usage, message } = row;
  // The breaker compares the results of the latest tools.
  const isNeeded = message?.isError || (isRecent && message?.role === "toolResult");
  const content = isNeeded ? message.content : undefined;
  const brief = message && { ...message, content, details: undefined, sections: undefined };
  return { type, id, timestamp, provider, model, modelId, usage, message: brief };
}

function showIn(context) {
  return (text) => (context.hasUI ? context.ui.notify(text, "warning") : console.error(text));
}

function send(event, context, fields = {}) {
  return ask({ ...messageOf(context), hook_event_name: event, ...fields }, showIn(context));
}

async function refusesRequest(context) {
  return (await send("BeforeModel", context, { model: context.model?.id })).decision === "deny";
}

export default function (pi) {
  let warning;

  pi.on("input", async (event, context) => {
    const automatic = event.source === "extension";
    await announcePrompt({ ...messageOf(context), automatic }, showIn(context));
  });
  // pi goes on if a handler throws, so only an abort stops the request.
  pi.on("context", async (_, context) => {
    if (await refusesRequest(context)) context.abort();
  });
  pi.on("session_before_compact", async (_, context) => {
    if (await refusesRequest(context)) return { cancel: true };
  });
  pi.on("session_before_tree", async ({ preparation }, context) => {
    if (preparation.userWantsSummary && (await refusesRequest(context))) return { cancel: true };
  });
  pi.on("cache_warming_decision", async (_, context) => {
    if (await refusesRequest(context)) return { action: "stop" };
  });
  pi.on("tool_call", async ({ toolName, toolCallId, input }, context) => {
    const call = { tool_name: toolName, tool_use_id: toolCallId, tool_input: input };
    const reply = await send("PreToolUse", context, call);
    if (reply.decision === "deny") return { block: true, reason: reply.reason };
    warning = reply.additionalContext ?? warning;
  });
  pi.on("tool_result", ({ content, structuredContent, parentToolCallId }) => {
    // The model never sees the result of a call that another tool made.
    if (!warning || parentToolCallId) return;
    const text = warning;
    warning = undefined;
    return { content: [...content, { type: "text", text }], structuredContent };
  });
  for (const event of ["agent_end", "session_compact", "session_tree", "session_shutdown"]) {
    pi.on(event, async (_, context) => {
      await send("Settle", context);
    });
  }
}
