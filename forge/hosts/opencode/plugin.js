import { isMainThread } from "node:worker_threads";

/** Return what both versions of OpenCode do at each of their events. */
function connect(directory, sessionOf, show) {
  const topSessions = new Map();
  const warnings = new Map();
  const settling = new Set();

  async function topSession(id) {
    if (!topSessions.has(id)) {
      const found = await sessionOf(id).catch(() => null);
      if (!found) return id;
      topSessions.set(id, found.parentID ? await topSession(found.parentID) : id);
    }
    return topSessions.get(id);
  }

  async function send(id, fields, how = ask) {
    const top = await topSession(id);
    const message = { session_id: top, agent_id: top === id ? null : id, cwd: directory };
    return how({ ...message, ...fields }, (text) => show(text, top));
  }

  function obey(reply) {
    if (reply.decision === "deny") throw new Error(reply.reason);
    return reply;
  }

  return {
    knows: (id) => topSessions.has(id),
    prompt: (id, automatic) => send(id, { automatic }, announcePrompt),
    beforeModel: async (id, model) =>
      obey(await send(id, { hook_event_name: "BeforeModel", model })),
    async beforeTool(id, name, callId, input) {
      const call = { tool_name: name, tool_use_id: callId, tool_input: input };
      const reply = obey(await send(id, { hook_event_name: "PreToolUse", ...call }));
      if (reply.additionalContext) warnings.set(id, reply.additionalContext);
    },
    takeWarning(id) {
      const warning = warnings.get(id);
      warnings.delete(id);
      return warning;
    },
    async settle(id) {
      const reply = send(id, { hook_event_name: "Settle" });
      settling.add(reply);
      await reply;
      settling.delete(reply);
    },
    // OpenCode does not wait for an event, so it could exit before the last response is counted.
    settled: () => Promise.all(settling),
  };
}

/** OpenCode 1 calls this. */
export async function ForgeBudget({ client, directory }) {
  const sessionOf = async (id) => (await client.session.get({ path: { id } })).data;
  const forge = connect(directory, sessionOf, (message) => {
    // The terminal UI runs plugins in a worker, where printing would spoil the screen.
    if (isMainThread) console.error(message);
    const toast = { title: "Forge", message, variant: "warning", duration: 15000 };
    client.tui.showToast({ body: toast }).catch(() => {});
  });
  return {
    "chat.message": ({ sessionID }, { parts }) =>
      forge.prompt(sessionID, parts.every((part) => part.synthetic)),
    "chat.params": ({ sessionID, agent, model }) =>
      forge.beforeModel(sessionID, agent === "title" ? undefined : model?.id),
    "tool.execute.before": ({ tool, sessionID, callID }, { args }) =>
      forge.beforeTool(sessionID, tool, callID, args),
    "tool.execute.after": async ({ sessionID }, result) => {
      const warning = typeof result?.output === "string" && forge.takeWarning(sessionID);
      if (warning) result.output += `\n\n${warning}`;
    },
    event: async ({ event }) => {
      if (event.type === "session.idle") await forge.settle(event.properties.sessionID);
    },
    dispose: forge.settled,
  };
}

/** OpenCode 2 calls this. */
async function setup({ location, session, tool, event }) {
  const sessionOf = (sessionID) => session.get({ sessionID });
  const notes = new Map();
  const forge = connect(location.directory, sessionOf, (note, id) => notes.set(note, id));

  // A note can only be shown as input, which costs a request unless one is coming anyway.
  async function showNotes(sessionID) {
    for (const [description, owner] of notes) {
      if (owner !== sessionID) continue;
      notes.delete(description);
      const text = "Forge has shown the user a note about the budget. It needs no answer.";
      await session.synthetic({ sessionID, text, description, resume: false }).catch(() => {});
    }
  }

  // The hook for the end of a turn misses those that fail, are interrupted or only compact.
  const closing = new AbortController();
  async function settleEachTurn() {
    for await (const { type, data } of event.subscribe({ signal: closing.signal })) {
      const hasEnded = /^session\.(execution\.(failed|interrupted)|compaction\.ended)$/.test(type);
      if (hasEnded && forge.knows(data.sessionID)) forge.settle(data.sessionID);
    }
  }

  settleEachTurn().catch(() => {});
  await session.hook("prompt", ({ sessionID }) => forge.prompt(sessionID, false));
  await session.hook("model.request", ({ sessionID, kind, model }) =>
    forge.beforeModel(sessionID, kind === "primary" ? model.id : undefined).catch((stop) => {
      // The person sees a stop as the error that ends the turn.
      for (const note of notes.keys()) if (note.includes(stop.message)) notes.delete(note);
      throw stop;
    }),
  );
  await session.hook("experimental.idle", ({ sessionID }) => forge.settle(sessionID));
  await tool.hook("execute.before", async (call) => {
    await forge.beforeTool(call.sessionID, call.tool, call.id, call.input);
    await showNotes(call.sessionID);
  });
  await tool.hook("execute.after", (call) => {
    const content = call.result?.content;
    const text = content && forge.takeWarning(call.sessionID);
    if (!text) return;
    const parts = typeof content === "string" ? [{ type: "text", text: content }] : content;
    call.result = { ...call.result, content: [...parts, { type: "text", text }] };
  });
  return async () => {
    closing.abort();
    await forge.settled();
  };
}

// OpenCode 2 refuses a second plugin with one id, and each scope may have a copy of this file.
export default { id: `forge-budget ${import.meta.url.split("?")[0]}`, server: ForgeBudget, setup };
