// The top of the page: is it well, and what needs attention.

import { badge, byId, clock, count, h, plural, show } from "./dom.js";
import { REASONS } from "./words.js";

const MUCH_LAG = 10000;

/** A service can be well, and yet get nothing that it can use. */
function* inVain({ trouble: { rejecting, unanswered, unmatched }, bad_files: files }) {
  for (const { kind, run_id: id, cause, at } of rejecting) {
    yield ["warn", `${kind === "label" ? "Labels" : "Measurements"} were rejected.`, `The latest, at ${clock(at)}${id && ` for ${id}`}: ${cause}`];
  }
  if (unanswered) {
    const [, words, why] = REASONS[unanswered.reason];
    yield ["warn", `${unanswered.runs} of the last ${unanswered.of} runs got no answer.`, `The commonest reason is “${words}”. ${why}`];
  }
  if (unmatched) yield ["warn", "The latest labels match no run.", `The last one is for ${unmatched.label_for}, while ${unmatched.run_id} has none. A label needs its run's exact id.`];
  if (files) yield ["warn", `${plural(files, "file")} in the watched folder ${files > 1 ? "have" : "has"} a problem.`, "The log gives the names and causes, as does problems.txt in output.folder if that is set."];
}

function firstModel({ learning, min_runs: needed, task, totals, learner }) {
  const train = "run streamagent train on recorded runs, and give its file as model.initial";
  if (!learning) return `Learning is off, so runs finish without an answer. Set learning.enabled, or ${train}.`;
  const labelled = learner?.memory_labels ?? totals.labelled; // the learner has carried runs too
  const runs = labelled.reduce((sum, [, more]) => sum + more, 0);
  const missing = task.classes.filter((name) => !labelled.some(([label]) => label === name));
  if (runs >= needed && !missing.length) return "There are enough labelled runs, and the first model is being learned.";
  const lacking = runs && missing.length ? `, and none of ${missing.join(" or ")}` : "";
  return `Runs finish without an answer until ${needed} have their label, with some of every class. So far there ${runs === 1 ? "is" : "are"} ${count(runs)}${lacking}. Send labels with streamagent feed, or ${train}.`;
}

/** Yields `[tone, title, detail]`, the worst first. */
function* notices(state) {
  const { decider, learner, trouble } = state;
  if (!state.healthy) yield ["bad", "The decider is stuck.", "Restart the service."];
  if (!state.ready) yield ["bad", "Waiting for the message bus.", "Nothing is decided until it answers, so instruments run to the end."];
  if (state.superseded) yield ["warn", "Another learner has taken over.", "Accuracy and learning are on its page."];
  else if (state.ready && learner && !learner.connected && !starting(state)) yield ["warn", "The learner is not running.", "Decisions go on with the model in use."];
  if (state.reload_error) yield ["warn", "The new settings were refused; the old ones still apply.", state.reload_error];
  if (state.model_failures && state.wanted_version !== state.model_version) yield ["warn", `Model version ${state.wanted_version} is not in use.`, "It could not be loaded; the log says why."];
  yield* inVain(state);
  if (decider?.lag > MUCH_LAG) yield ["warn", "Decisions are running late.", `${count(decider.lag)} messages are waiting.`];
  if (trouble.overrun && !state.shadow) yield ["warn", "An instrument is not stopping when told to.", `${plural(trouble.overrun, "measurement")} came after the latest stops, so that time was not freed.`];
  if (state.paused_for != null) yield ["warn", "Early answers are paused.", `Too many runs that ended as ${state.paused_for} had got another answer early. Runs go on to their end, and early answers return once they would be right again.`];
  for (const { name, decision } of decider?.plates ?? []) {
    const wells = Object.keys(decision?.failed_controls ?? {});
    if (wells.length) yield ["warn", `A control failed on plate ${name}.`, `Check ${wells.slice(0, 8).join(", ")} before you use its results.`];
  }
  if (learner?.unlabelled_answers.length) yield ["warn", "Labels come for some answers only.", `Runs answered ${learner.unlabelled_answers.join(" or ")} seldom get one, so accuracy cannot be told. Label a sample of those too.`];
  if (state.recovering) yield ["warn", "Recent runs differ from earlier ones.", "The model is relearning, with more control runs. Check for a new reagent lot, protocol or sensor."];
  if (state.history.error) yield ["warn", "The history cannot be kept, so the figures are out of date.", state.history.error];
  else if (state.ready && !state.history.level) yield ["info", "The history is being read.", "Until that is done, the figures and the search lack some runs."];
  if (state.shadow) yield ["info", "Shadow mode.", "No instrument is told to stop. The figures show what would have happened."];
  if (state.held) yield ["info", `A rollback holds model version ${state.model_version}.`, "Newer versions wait until someone promotes one."];
  const lacking = Object.entries(state.lacking).map(([name, runs]) => `${count(runs)} of ${name}`);
  if (state.model_version != null && lacking.length) yield ["info", "No early answers yet.", `To show that no class loses more than ${+(100 * state.limit).toFixed(1)}%, it needs more whole runs with labels: ${lacking.join(", ")}. Until then runs are answered at their end. ${state.learning ? "Keep sending labels" : "Train on more runs"}, or raise policy.max_early_loss.`];
  for (const [real, decided, runs] of state.unmeasured) {
    yield ["info", `No run is called ${decided} yet.`, `policy.max_errors needs ${plural(runs, "more whole run")} of ${real} with labels. Until then such runs end as indeterminate.`];
  }
  for (const { name, short } of state.guarantees) {
    if (short) yield ["info", `The guarantee for ${name} needs ${plural(short, "more run")}.`, "Until then, no other answer is given early."];
  }
  if (state.ready && state.model_version == null) yield ["info", "There is no model yet.", firstModel(state)];
}

const starting = (state) => state.now - state.started < 30;

function headline(state, tones) {
  if (!state.ready || !state.healthy) return ["bad", state.decider ? "Not deciding" : "Not learning"];
  const learns = state.learning && state.learner?.connected;
  const doing = [state.decider && "deciding", learns && "learning"].filter(Boolean).join(" and ") || "scoring";
  if (tones.includes("warn")) return ["warn", `Needs a look · ${doing}`];
  if (state.model_version == null) return ["info", "No model yet · collecting runs"];
  return ["good", `Healthy · ${doing}${state.shadow ? " in shadow mode" : ""}`];
}

function announce([tone, text], list) {
  document.title = `${text} · streamagent`;
  show("health", badge(tone, text));
  show("notices", list.map(([tone, title, detail]) => h(`p.notice.${tone}`, h("b", title), detail)));
}

export function showOffline(lastSeen) {
  const since = lastSeen ? `The figures below are from ${clock(lastSeen)}. ` : "";
  announce(["bad", "No connection"], [["bad", "The service is not answering.", `${since}This page keeps trying.`]]);
}

export function showHealth(state) {
  const list = [...notices(state)];
  announce(headline(state, list.map(([tone]) => tone)), list);
  const { channels, classes, max_steps: steps } = state.task;
  const task = steps ? [plural(channels.length, "channel"), `${classes.length} classes`, `${plural(steps, "step")} in a full run`] : [];
  byId("about").textContent = [...(state.name === "streamagent" ? [] : [state.name]), ...task].join(" · ");
}
