import { isMainThread } from "node:worker_threads";

export const ForgeBudget = async ({ client, directory }) => {
  const topSessions = new Map();
  const warnings = new Map();
  const settling = new Set();

  function show(message) {
    // The terminal UI runs plugins in a worker, where printing would spoil the screen.
    if (isMainThread) console.error(message);
    const toast = { title: "Forge", message, variant: "warning", duration: 15000 };
    client.tui.showToast({ body: toast }).catch(() => {});
  }

  async function topSession(id) {
    if (!topSessions.has(id)) {
      const found = await client.session.get({ path: { id } }).catch(() => null);
      if (!found?.data) return id;
      topSessions.set(id, found.data.parentID ? await topSession(found.data.parentID) : id);
    }
    return topSessions.get(id);
  }

  async function messageOf(id) {
    const top = await topSession(id);
    return { session_id: top, agent_id: top === id ? null : id, cwd: directory };
  }

  async function send(event, id, fields = {}) {
    return ask({ ...(await messageOf(id)), hook_event_name: event, ...fields }, show);
  }

  function obey(reply) {
    if (reply.decision === "deny") throw new Error(reply.reason);
    return reply;
  }

  return {
    "chat.message": async ({ sessionID }, { parts }) => {
      const automatic = parts.every((part) => part.synthetic);
      await announcePrompt({ ...(await messageOf(sessionID)), automatic }, show);
    },
    "chat.params": async ({ sessionID }) => {
      obey(await send("BeforeModel", sessionID));
    },
    "tool.execute.before": async ({ tool, sessionID, callID }, { args }) => {
      const call = { tool_name: tool, tool_use_id: callID, tool_input: args };
      const warning = obey(await send("PreToolUse", sessionID, call)).additionalContext;
      if (warning) warnings.set(sessionID, warning);
    },
    "tool.execute.after": async ({ sessionID }, result) => {
      if (!warnings.has(sessionID) || typeof result?.output !== "string") return;
      result.output += `\n\n${warnings.get(sessionID)}`;
      warnings.delete(sessionID);
    },
    event: async ({ event }) => {
      if (event.type !== "session.idle") return;
      const reply = send("Settle", event.properties.sessionID);
      settling.add(reply);
      await reply;
      settling.delete(reply);
    },
    // OpenCode does not wait for `event`, so it could exit before the last response is counted.
    dispose: async () => {
      await Promise.all(settling);
    },
  };
};
