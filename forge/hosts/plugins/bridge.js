import { spawn } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join, resolve } from "node:path";

let forgeHasAnswered = false;
// The copies of this plugin in two scopes share this, so that the person is told things once.
const told = (globalThis[Symbol.for("forge-budget.told")] ??= new Set());

/** Pass a message to Forge, show the person its note with `show`, and return its reply. */
async function ask(message, show) {
  let reply;
  try {
    reply = await runForge(message);
    forgeHasAnswered = true;
  } catch (error) {
    reply = replyWithoutForge(message, error.message);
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
  for (const text of told) if (text.includes(SETTINGS.escalate)) told.delete(text);
  return ask({ ...message, hook_event_name: "Prompt" }, show);
}

/** Return Forge's reply. The message goes to its stdin, so no shell ever reads it. */
function runForge(message) {
  return new Promise((succeed, fail) => {
    const input = JSON.stringify(message);
    const child = spawn("/bin/sh", ["-c", SETTINGS.command]);
    const timer = setTimeout(() => {
      fail(new Error(`it gave no answer in ${SETTINGS.timeoutSeconds} seconds`));
      child.kill("SIGKILL");
      for (const pipe of [child.stdin, child.stdout, child.stderr]) pipe.destroy();
    }, SETTINGS.timeoutSeconds * 1000);
    let out = "";
    let err = "";
    child.on("error", fail);
    child.on("close", (status) => {
      clearTimeout(timer);
      const reply = status === 0 && parseReply(out);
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
function replyWithoutForge(message, cause) {
  const problem = `Forge could not check the budget: ${cause}.`;
  const policies = policiesFor(message.cwd);
  const lacksForge = SETTINGS.strict && !forgeHasAnswered;
  if (lacksForge || !policies.every(allowsOnError)) {
    const reason = `${problem} ${SETTINGS.escalate}, who can install Forge, or run: forge doctor`;
    return { decision: "deny", reason, systemMessage: reason };
  }
  const why = policies.length ? 'on_error is "allow"' : "this folder has no budget";
  return { systemMessage: `${problem} The agent goes on, since ${why}.` };
}

/** Return the text of each policy that applies in a folder. A budget with no file has "". */
function policiesFor(folder) {
  const env = process.env;
  const personal = join(env.XDG_CONFIG_HOME || join(homedir(), ".config"), "forge-budget");
  const hasVariable = env.FORGE_ROOT || SETTINGS.ceilingVariables.some((name) => name in env);
  const project = projectPolicy(resolve(env.FORGE_ROOT || folder)) ?? (hasVariable ? "" : null);
  return [project, textOf(join(personal, "forge.toml"))].filter((text) => text !== null);
}

function projectPolicy(start) {
  for (let folder = start; ; folder = dirname(folder)) {
    const policy = textOf(join(folder, "forge.toml"));
    if (policy !== null) return policy;
    const git = textOf(join(folder, ".git"));
    // A linked worktree shares the budget of the main one.
    const main = git?.match(/^gitdir: (.*)\/\.git\/worktrees\//)?.[1];
    if (main && resolve(folder, main) !== folder) return projectPolicy(resolve(folder, main));
    if (existsSync(join(folder, ".forge", "timeline"))) return "";
    if (git === "" || dirname(folder) === folder) return null;
  }
}

/** Return a file's text, "" if it cannot be read as a file, or null if there is none. */
function textOf(path) {
  try {
    return readFileSync(path, "utf8");
  } catch (error) {
    return ["ENOENT", "ENOTDIR"].includes(error.code) ? null : "";
  }
}

function allowsOnError(policy) {
  return /^\s*(settings\s*(\.|=\s*\{[^}#]*))?\s*on_error\s*=\s*["']allow["']/m.test(policy);
}
