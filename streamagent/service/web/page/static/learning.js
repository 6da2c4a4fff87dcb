// How learning is going: trends, the confusion matrix, guarantees, versions and drift.

import { clear, plot } from "./charts.js";
import { badge, byId, className, count, empty, fixed, h, meter, percent, plural, row, show, table, time } from "./dom.js";

const LINES = [{ label: "All runs", hue: "--accent" }, { label: "Control runs", hue: "--control", dash: [4, 4] }];
const TRENDS = {
  accuracy: { format: percent, top: 1 },
  earliness: { format: percent, top: 1 },
  cost: { format: fixed, tick: (y) => +y.toPrecision(3) },
};

function xTick(seconds, chart) {
  const span = chart.scales.x.max - chart.scales.x.min;
  const date = new Date(1000 * seconds);
  if (span > 4 * 86400) return date.toLocaleDateString("en-GB", { day: "numeric", month: "short" });
  if (span > 86400) return date.toLocaleString("en-GB", { weekday: "short", hour: "2-digit", minute: "2-digit" });
  return date.toLocaleTimeString("en-GB", { timeStyle: span > 600 ? "short" : "medium" });
}

export function showTrends({ totals: { trend }, now }) {
  const points = trend.length === 1 ? [trend[0], [now, ...trend[0].slice(1)]] : trend; // a line needs two
  const column = (index) => points.map((point) => point[index] ?? null);
  Object.entries(TRENDS).forEach(([id, options], i) => {
    if (points.length) return plot(byId(id), [0, 1 + i, 4 + i].map(column), { ...options, lines: LINES, time: true, xTick });
    clear(byId(id));
    show(id, empty("This starts with the first label for a model's answer."));
  });
}

export function showConfusion({ totals, task }) {
  if (!totals.scored) return show("confusion", empty("This fills in as labels arrive."));
  const matrix = new Map(totals.confusion.map(([label]) => [label, new Map()]));
  for (const [label, answer, runs] of totals.confusion) matrix.get(label).set(answer ?? "", runs);
  const answered = (name) => [...matrix.values()].some((cells) => cells.has(name));
  const labels = [...new Set([...task.classes, ...matrix.keys()])].filter((name) => matrix.get(name)?.size);
  const answers = [...task.classes, ""].filter((name) => labels.includes(name) || answered(name));
  const rows = labels.map((label) => {
    const cells = matrix.get(label);
    const total = [...cells.values()].reduce((a, b) => a + b);
    const cell = (answer) => {
      const n = cells.get(answer) ?? 0;
      const tone = !n ? "plain.zero" : answer === label ? "good" : answer ? "bad" : "plain";
      return h(`td.${tone}`, { style: { "--share": `${n ? 12 + (33 * n) / total : 0}%` } }, count(n));
    };
    return h("tr", h("th", { scope: "row" }, className(task, label)), answers.map(cell));
  });
  const grid = table(["Label ↓  Answer →", ...answers.map((name) => name || "no answer")], rows);
  grid.classList.add("matrix");
  show("confusion", grid);
}

function guarantee({ name, promise, needed, short }) {
  const exactly = (share) => `${+(100 * share).toFixed(2)}%`;
  return h(
    "div",
    h("p", `At most ${exactly(promise.max_miss_rate)} of `, h("b", name), ` runs are stopped with another answer, at ${exactly(promise.confidence)} confidence.`),
    meter([1 - short / needed]),
    h("p.note", short ? `${count(needed - short)} of the ${count(needed)} whole runs that it needs` : "It has the whole runs that it needs"),
  );
}

function versionRow({ published, served }, live) {
  const [tone, text] = published.version === live ? ["good", "In use"]
    : served ? ["plain", "Used before"]
    : published.passed ? ["info", "Passed"] : ["warn", "Failed the check"];
  return row(h("b", published.version), time(published.at), count(published.runs), fixed(published.cost), [badge(tone, text), h("p.note", published.reason)]);
}

function eventText(event) {
  switch (event.type) {
    case "Drift": return event.recovering ? "Drift found: recent runs differ from earlier ones" : "Recovered from drift";
    case "Paused": return event.broken == null ? "Early answers go on again" : `Early answers paused, to protect ${event.broken}`;
    case "RolledBack": return `Rolled back to version ${event.version} ${event.by_person ? "by a person" : "automatically"}`;
    case "Promoted": return `Version ${event.version} promoted by a person`;
    case "Released": return "New versions may go into use again";
    case "Configured": return event.error ? `Settings refused: ${event.error}` : `Settings ${event.config_hash} loaded`;
    case "Forgotten": return `${plural(event.runs, "run")} forgotten`;
    default: return event.type;
  }
}

export function showModels(state) {
  show("guarantees", state.guarantees.map(guarantee));
  const rows = state.versions.map((version) => versionRow(version, state.model_version));
  show("versions", rows.length ? table(["Version", "Made", "Runs", "Cost", "State"], rows) : empty("No version has been learned yet."));
  show("drift", state.recovering ? "Recovering from drift" : state.learning ? "No drift at present" : "Drift is not looked for while learning is off");
  show("events", h("ul.log", state.events.map((event) => h("li", time(event.at), h("span", eventText(event))))));
}
