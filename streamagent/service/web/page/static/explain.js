// Says why a run got its decision, or why it has none yet: in the dialog, and on a saved page.

import { clear, curve, extent, plot } from "./charts.js";
import { badge, byId, className, count, date, empty, fixed, h, hue, percent, plural, row, show, table } from "./dom.js";
import { HOLDS, outcome } from "./words.js";

export const leader = (probabilities) => Object.entries(probabilities).reduce((a, b) => (b[1] > a[1] ? b : a));

function held(glances) {
  return Object.entries(HOLDS).map(([hold, [, why]]) => {
    const steps = glances.filter((glance) => glance.held_by === hold).map((glance) => glance.step);
    const when = steps.length > 1 ? `${steps.length} times from step ${steps[0]} to ${steps.at(-1)}` : `at step ${steps[0]}`;
    return steps.length > 0 && h("p", `An answer was held back ${when}: ${why}.`);
  });
}

function labelled({ at, answer, label, labels = [] }) {
  const judged = at && answer != null && (answer === label ? badge("good", "Right") : badge("bad", "Wrong"));
  const sent = labels.map((one) => `${one.label || "withdrawn"} (${date(one.at)})`);
  const none = labels.length ? "No label counts at present." : "No label has come yet.";
  return [
    h("p.label", label == null ? none : [h("b", `The lab's label is ${label}. `), judged]),
    (labels.length > 1 || label == null) && sent.length > 0 && h("p.note", `Labels sent: ${sent.join(", ")}`),
  ];
}

function verdict(task, run) {
  const { answer, whole, course } = run;
  const holds = held(course?.glances ?? []);
  if (!run.at) return [h("h3", "No decision yet"), h("p", `It has ${plural(course.steps, "step")} of at most ${task.max_steps}.`), ...holds, ...labelled(run)];
  const [tone, words, why] = outcome(run);
  const likely = answer == null ? "" : `, with a probability of ${percent(run.probability)}`;
  return [
    h("header", h("h3", answer == null ? "No answer" : className(task, answer)), badge(tone, words)),
    h("p", `Decided at step ${run.step} of ${task.max_steps}${likely}.`),
    h("p", why),
    Boolean(whole) && answer != null && whole !== answer && h("p", h("b", `Corrected: the whole run gives ${whole}.`)),
    ...holds,
    ...labelled(run),
  ];
}

function measurements(task, { course, at, step, unread }) {
  if (!course) return empty(unread ? `Its measurements cannot be read just now: ${unread}` : "Its measurements are no longer kept.");
  const card = (values, i) => h("div.run", h("b", task.channels[i]), curve(values, extent([values]), task.max_steps, at && step));
  return [h("h3", "Measurements"), at && h("p.note", "The dashed line is the decision"), h("div.runs", course.curves.map(card))];
}

/** The network's values read as costs, unless the reward can be positive. */
const sense = (glances) => (glances.some((glance) => glance.value_of_answering > 0) ? [1, "Reward", "higher"] : [-1, "Cost", "lower"]);

function decisionPoints(task, glances) {
  const [sign, noun] = sense(glances);
  const rows = glances.map((glance) => {
    const [name, share] = leader(glance.probabilities);
    const costs = [glance.value_of_answering, glance.value_of_waiting].map((value) => fixed(sign * value));
    return row(glance.step, className(task, name), percent(share), ...costs, HOLDS[glance.held_by]?.[0] ?? glance.held_by ?? "–", glance.model_version);
  });
  return table(["Step", "Likeliest", "Probability", `${noun} of answering`, `${noun} of waiting`, "Held by", "Model"], rows);
}

function drawCharts(task, glances) {
  const [sign, noun, better] = sense(glances);
  const canvases = [h("div"), h("div")];
  clear(byId("run-charts"));
  byId("run-charts").replaceChildren(
    h("div", h("h3", "What the model believed"), h("p.note", "Each answer's probability, step by step"), canvases[0]),
    h("div", h("h3", "Answer now, or wait?"), h("p.note", `Expected ${noun.toLowerCase()} of each choice; it takes the ${better}`), canvases[1]),
  );
  const steps = glances.map((glance) => glance.step);
  const xTick = (step) => (Number.isInteger(step) ? `step ${step}` : "");
  const peak = (name) => Math.max(...glances.map((glance) => glance.probabilities[name] ?? 0));
  const names = task.classes.toSorted((a, b) => peak(b) - peak(a)).slice(0, 8);
  plot(canvases[0], [steps, ...names.map((name) => glances.map((glance) => glance.probabilities[name] ?? null))], {
    lines: names.map((label) => ({ label, hue: hue(task, label) })), format: percent, top: 1, xTick,
  });
  plot(canvases[1], [steps, ...["value_of_answering", "value_of_waiting"].map((key) => glances.map((glance) => sign * glance[key]))], {
    lines: [{ label: "Answer now", hue: "--accent" }, { label: "Wait", hue: "--soft", dash: [4, 4] }], format: fixed, tick: (y) => +y.toPrecision(3), xTick,
  });
}

function sources({ at, version, plate, decision_id: id, verified, course }) {
  const facts = Object.entries(course?.facts ?? {}).map(([name, value]) => `${name}: ${value}`);
  const checked = verified != null && (verified ? "Made again from its record, with the same result" : "Made again from its record, with ANOTHER result");
  const parts = [`Decided ${date(at)}`, plate != null && `plate ${plate}`, ...facts, `model version ${version == null ? "none" : count(version)}`, course?.config_hash && `settings ${course.config_hash}`, id && `decision ${id}`];
  return [h("p", parts.filter(Boolean).join(" · ")), checked && h("p", h("b", checked))];
}

/** Puts a message in place of the explanation. */
export function say(text) {
  clear(byId("run"));
  show("run", empty(text));
}

/** A later call changes only what is new, so the reader keeps their place. */
export function explain(task, run) {
  if (!byId("run-verdict")) {
    const points = h("details", { id: "run-details" }, h("summary", "Every decision point"), h("div.scrolls", { id: "run-points" }));
    byId("run").replaceChildren(h("div.verdict", { id: "run-verdict" }), h("div.charts", { id: "run-charts" }), h("div", { id: "run-curves" }), points, h("div.note", { id: "run-sources" }));
  }
  const glances = run.course?.glances ?? [];
  show("run-verdict", verdict(task, run));
  show("run-curves", measurements(task, run));
  show("run-sources", run.at ? sources(run) : []);
  byId("run-charts").hidden = byId("run-details").hidden = !glances.length;
  if (show("run-points", decisionPoints(task, glances)) && glances.length) drawCharts(task, glances);
}
