// The list of decisions: the latest of some kind, or any run that a search finds.

import { ask } from "./ask.js";
import { badge, byId, className, count, empty, h, meter, percent, show, table, time } from "./dom.js";
import { held } from "./still.js";
import { outcome } from "./words.js";

const PAGE = 15;
let wanted = PAGE;
let asked = 0; // counts requests, so that a slow answer cannot replace a newer one
let waiting = false;
let drawn; // the query and the state of the history that the list shows

function decisionRow(task, run) {
  const { run_id: id, at, answer, label, step } = run;
  const cells = {
    when: at ? time(at) : "",
    id: h("button", { value: id }, id.split(/(?<=\/)/).map((part) => h("span", part))),
    answer: answer == null ? "–" : [className(task, answer), h("span.note", ` ${percent(run.probability)}`)],
    label: label == null ? "–" : [className(task, label), Boolean(run.wrong) && answer != null && [" ", badge("bad", "Wrong")]].flat(),
    step: [meter([step / task.max_steps]), count(step)],
    outcome: badge(...outcome(run)),
  };
  return h("tr", Object.entries(cells).map(([name, cell]) => h(`td.is-${name}`, cell)));
}

function nothing({ find, kind }, { history }) {
  if (!history.level) return "The history is being read.";
  if (find) return `No ${kind ? "such run" : "run on record"} has “${find}” in its id.`;
  return kind ? "There is no such run in this period." : "No run has been decided in this period.";
}

/** Someone who has `chosen` what to list gets it at once, even if the list is held. Returns the
 * runs if it has drawn them. */
export async function showDecisions(state, chosen = false) {
  const query = { find: byId("find").value.trim(), kind: byId("kind").value, period: byId("period").value, count: wanted };
  // Runs in progress, and the passing of time, change the list without changing the history.
  const basis = JSON.stringify([query, state.history, Math.floor(state.now / (query.find ? 3 : 60))]);
  if (basis === drawn || (!chosen && (waiting || (drawn && held("decisions"))))) return;
  const request = (asked += 1);
  waiting = true;
  const found = await ask("runs.json", query);
  if (request !== asked) return;
  waiting = false;
  if (!found && chosen) {
    drawn = undefined;
    show("decisions", empty("The service is not answering, so nothing can be looked up just now."));
  }
  if (!found || (!chosen && drawn && held("decisions"))) return;
  drawn = basis;
  const rows = found.runs.map((run) => decisionRow(state.task, run));
  show("decisions", rows.length ? table(["Time", "Run", "Answer", "Label", "At step", "Outcome"], rows) : empty(nothing(query, state)));
  const full = found.more && rows.length >= found.most;
  byId("more").hidden = !found.more || full;
  show("decisions-note", full ? `The latest ${count(rows.length)}; streamagent decisions prints them all` : query.find ? "From the whole record" : "Open one to see why");
  return found.runs;
}

export function choose(state, more = false) {
  wanted = more ? 4 * wanted : PAGE;
  drawn &&= "another";
  return showDecisions(state, true);
}
