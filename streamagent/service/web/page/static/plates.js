// Each plate as its grid of wells, which fill in with their answers.

import { badge, byId, className, count, duration, h, plural, show, tone } from "./dom.js";
import { held } from "./still.js";

const POSITION = /(?:^|[^A-Za-z])([A-Z]|A[A-F])0?(\d\d?)$/;

/** `[row, column]` from an id that ends in a well's name, such as `p7/B12`. */
function position(id) {
  const [, letters, column] = id.match(POSITION) ?? [];
  return letters && +column > 0 && [26 * (letters.length - 1) + letters.charCodeAt(letters.length - 1) - 64, +column];
}

function grid(task, { wells, decision }) {
  const named = wells.map((well) => position(well.run_id));
  const placed = named.every(Boolean) && new Set(named.map(String)).size === wells.length;
  const columns = placed ? Math.max(...named.map(([, column]) => column)) : Math.ceil(Math.sqrt(1.5 * wells.length));
  const well = ({ run_id: id, sample, decided, label }, i) => {
    const failed = decision && Object.hasOwn(decision.failed_controls, id);
    const kinds = [label != null ? "answered" : decided && "unanswered", !sample && "control", failed && "failed"];
    const title = `${id}: ${label ?? (decided ? "no answer" : "undecided")}${sample ? "" : failed ? " (a failed control)" : " (a blank or a control)"}`;
    const style = { ...(label != null && tone(task, label)), ...(placed && { "grid-area": named[i].join(" / ") }) };
    return h(["button.well", ...kinds.filter(Boolean)].join("."), { value: id, title, ariaLabel: title, style });
  };
  return h("div.wells", { style: { "--columns": columns } }, wells.map(well));
}

function status({ task, step_seconds: seconds }, { decision, control, step }) {
  const steps = task.max_steps - step;
  const left = duration(steps, seconds);
  if (!decision) return badge("plain", control ? `Control plate · ${left} left` : `At most ${left} left`);
  if (decision.reason === "timeout") return badge("warn", "Went silent");
  if (decision.stop || decision.reason === "finished" || !steps) return badge("good", "Can be taken out");
  return badge("info", `${decision.control ? "Control plate" : "Would be out"} · ${left} left`);
}

export function showPlates(state) {
  const { task, decider: { plates } } = state;
  const card = (plate) => {
    const decided = plate.wells.filter((well) => well.decided).length;
    const failed = Object.keys(plate.decision?.failed_controls ?? {}).length;
    const note = `Step ${plate.step} · ${count(decided)} of ${plural(plate.wells.length, "well")} decided`;
    return h("div.plate", h("b", plate.name), grid(task, plate), h("span.note", note), h("div", status(state, plate), failed > 0 && badge("bad", `${plural(failed, "control")} failed`)));
  };
  show("plate-legend", task.classes.map((name) => className(task, name)));
  if (held("plates")) return;
  byId("plates").closest("section").hidden = !plates.length;
  show("plates", plates.map(card));
}
