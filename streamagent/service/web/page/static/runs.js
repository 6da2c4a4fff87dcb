// Runs in progress, and rejected messages.

import { curve, extent } from "./charts.js";
import { byId, className, count, empty, h, meter, percent, plural, runName, show, time, tone } from "./dom.js";
import { leader } from "./explain.js";
import { held } from "./still.js";

function runCard(task, { run_id: id, step, curve: values, glance }, range) {
  const [name, share] = glance ? leader(glance.probabilities) : [];
  const shares = Object.entries(glance?.probabilities ?? {}).map(([each, p]) => [p, tone(task, each)]);
  return h(
    "button.run",
    { value: id, style: glance ? tone(task, name) : {} },
    runName(id),
    curve(values, range, task.max_steps),
    h("span.note", `${plural(step, "step")} so far`),
    meter(...shares),
    glance ? h("span.pair", className(task, name), h("span", percent(share))) : h("span.pair", h("span", "No estimate yet")),
  );
}

export function showRuns({ decider, task }) {
  const runs = decider.in_progress;
  const range = extent(runs.map((run) => run.curve));
  const which = decider.open > runs.length && runs.length ? `The oldest ${runs.length} of ${count(decider.open)}, each` : "Each";
  show("open-note", `${which} with its likeliest answer so far`);
  if (!held("open")) {
    show("open", runs.length ? h("div.runs", runs.map((run) => runCard(task, run, range))) : empty("No run is waiting for a decision. One appears here with its first measurement."));
    // It does not shrink while busy, or all that is below it would jump about.
    byId("open").style.minHeight = runs.length ? `${byId("open").offsetHeight}px` : "";
  }
}

export function showRejected({ rejected }) {
  const entry = ({ at, kind, run_id: id, cause, messages }) => {
    const what = messages > 1 ? plural(messages, kind) : `A ${kind}`;
    return h("li", time(at), h("span", h("b", id ? `${what} for ${id}` : what), h("br"), cause));
  };
  const more = h("p.note", "To list them all: ", h("code", "streamagent decisions --rejected"));
  show("rejected", rejected.length ? [h("ul.log", rejected.map(entry)), more] : empty("Nothing has been rejected."));
}
