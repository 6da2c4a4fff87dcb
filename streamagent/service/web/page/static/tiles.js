// The headline figures. All but the model's are of one period of the history.

import { clock, count, duration, h, percent, plural, show } from "./dom.js";

const tile = (title, figure, note, link) => h("section.card.tile", h("h2", title), h("strong", figure), h("p.note", note), link);
const link = (kind, text) => h("button.link", { value: kind }, text);

/** An answer that comes sooner frees nothing while its run, or its plate, is still measured. */
function* timeTiles({ totals, shadow, step_seconds: seconds }) {
  const { counted, steps } = totals;
  const pretended = counted ? totals.shadow === counted : shadow;
  const mixed = totals.shadow && !pretended ? `; ${count(totals.shadow)} in shadow mode count what they would free` : "";
  const gains = [["Answers came sooner", totals.saved, ""], [pretended ? "Time that would be freed" : "Instrument time freed", totals.freed, mixed]];
  for (const [title, gain, remark] of gains) {
    yield steps ? tile(title, percent(gain / steps), `${duration(gain / counted, seconds)} a run, on average${remark}`) : tile(title, "–", "No model has decided a run in this period");
  }
}

function* labelTiles({ totals: { scored, confusion, wrong_stops: stops, shadow }, learner, shadow: now }) {
  if (!scored) return yield tile("Right answers", "–", "No run that a model decided has its label yet");
  const sum = (test) => confusion.filter(test).reduce((total, [, , runs]) => total + runs, 0);
  const [right, unanswered] = [sum(([label, answer]) => label === answer), sum(([, answer]) => answer == null)];
  const note = `Of ${plural(scored, "labelled run")}`;
  const fair = !learner?.unlabelled_answers.length;
  yield tile("Right answers", fair ? percent(right / scored) : "–", unanswered ? `${note}; ${count(unanswered)} unanswered` : note, right < scored && link("wrong", `List the other ${count(scored - right)}`));
  yield tile(now && shadow ? "Stops that would be wrong" : "Wrong early answers", count(stops), `${note}, control runs aside`, stops > 0 && link("wrong_stops", "List them"));
}

export function showTiles(state) {
  const { totals, learner, model_version: version } = state;
  const memory = learner ? `${plural(learner.memory_runs, "labelled run")} to learn from` : "Another process does the learning";
  show("tiles", [
    ...timeTiles(state),
    ...labelTiles(state),
    tile("Runs decided", count(totals.decisions), `${count(totals.early)} early and ${count(totals.corrected)} corrected`),
    tile("Model version", version == null ? "None" : version ? count(version) : "Initial", state.learning ? memory : "Learning is off"),
  ]);
  const kept = state.retention_days < 1 ? duration(state.retention_days, 86400) : plural(state.retention_days, "day");
  show("period-note", `${totals.first ? `From ${clock(totals.first)}. ` : ""}The record is kept for ${kept}.`);
}
