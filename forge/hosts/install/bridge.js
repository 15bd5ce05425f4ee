import { spawn } from "node:child_process";
import { lstatSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join, resolve } from "node:path";

// For each folder, whether Forge last said that the agent may go on when the budget cannot be checked.
const allowsOnError = new Map();
// The copies of this plugin in two scopes share this, so that the person is told things once.
const told = (globalThis[Symbol.for("forge-budget.told")] ??= new Set());

/** Pass a message to Forge, show the person its note with `show`, and return its reply. */
async function ask(message, show) {
  let reply;
  try {
    reply = await runForge(message);
    if (reply.missing) reply = replyWithoutForge(message, reply.missing, "");
    if ("allowsOnError" in reply) allowsOnError.set(message.cwd, reply.allowsOnError === true);
  } catch (error) {
    reply = replyWithoutForge(message, `Forge could not check the budget: ${error.message}`);
  }
  if (reply.systemMessage && !told.has(reply.systemMessage)) {
    told.add(reply.systemMessage);
    try {
      show(reply.systemMessage);
    } catch {
      // A refusal must hold even if the screen is gone.
    }
  }
  return reply;
}

/** Send a prompt's message. A stop after a new prompt is shown again, even in the same words. */
function announcePrompt(message, show) {
  for (const text of told) if (!text.startsWith("Forge: ")) told.delete(text);
  return ask({ ...message, hook_event_name: "Prompt" }, show);
}

/** Return Forge's reply. The message goes to its stdin, so no shell ever reads it. */
function runForge(message) {
  return new Promise((succeed, fail) => {
    const input = JSON.stringify(message);
    // Windows has no sh, so there this file does what the command does when Forge cannot start.
    const direct = process.platform === "win32" && SETTINGS.onWindows;
    const [program, ...words] = direct ? direct.call : ["/bin/sh", "-c", SETTINGS.command];
    const child = spawn(program, words, { windowsHide: true });
    const timer = setTimeout(() => {
      fail(new Error(`it gave no answer in ${SETTINGS.timeoutSeconds} seconds`));
      child.kill("SIGKILL");
      for (const pipe of [child.stdin, child.stdout, child.stderr]) pipe.destroy();
    }, SETTINGS.timeoutSeconds * 1000);
    let out = "";
    let err = "";
    child.on("error", (error) => {
      if (direct && error.code === "ENOENT") succeed(direct.ifMissing);
      else fail(error);
    });
    child.on("close", (status) => {
      clearTimeout(timer);
      const cannotStart = direct && [1, 2, 103, 127].includes(status);
      const reply = cannotStart ? direct.ifBroken : status === 0 && parseReply(out);
      const lastWords = err.trim().split("\n").pop().slice(0, 300);
      if (reply) succeed(reply);
      else fail(new Error(lastWords || "it gave no answer that can be read"));
    });
    child.stdout.setEncoding("utf8").on("data", (text) => (out += text));
    child.stderr.setEncoding("utf8").on("data", (text) => (err += text));
    // A command that is missing never reads its input, and its status already says so.
    child.stdin.on("error", () => {}).end(input);
  });
}

function parseReply(text) {
  try {
    const reply = JSON.parse(text.trim() || "{}");
    return reply?.constructor === Object ? reply : null;
  } catch {
    return null;
  }
}

/** Return the reply that `on_error` calls for when Forge is missing or silent. */
function replyWithoutForge(message, problem, advice = ", who can run: forge doctor") {
  const allows = allowsOnError.get(message.cwd);
  if (allows ?? !(SETTINGS.strict || mayHaveBudget(message.cwd))) {
    const why = `${allows ? 'on_error is "allow" or ' : ""}this folder has no budget`;
    return { systemMessage: `${problem}. The agent goes on, since ${why}.` };
  }
  const reason = `${problem}. ${SETTINGS.escalate}${advice}`;
  return { decision: "deny", reason, systemMessage: reason };
}

/** Return whether a budget may apply in a folder. No file is opened, since a clone supplies them. */
function mayHaveBudget(start) {
  const config = process.env.XDG_CONFIG_HOME || join(homedir(), ".config");
  if (SETTINGS.budgetVariables.some((name) => name in process.env)) return true;
  if (entryAt(config, "forge-budget", "forge.toml")) return true;
  for (let folder = resolve(start); ; folder = dirname(folder)) {
    if (entryAt(folder, "forge.toml") || entryAt(folder, ".forge", "timeline")) return true;
    const git = entryAt(folder, ".git");
    // A linked worktree or a submodule may share the budget of another checkout.
    if (git) return git !== "folder";
    if (dirname(folder) === folder) return false;
  }
}

/** Return "folder", or "other" for anything else that is or may be at a path, or else null. */
function entryAt(...parts) {
  try {
    return lstatSync(join(...parts)).isDirectory() ? "folder" : "other";
  } catch (error) {
    return ["ENOENT", "ENOTDIR"].includes(error.code) ? null : "other";
  }
}
