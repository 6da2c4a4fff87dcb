// The dialog of one run, which follows it for as long as it is open.

import { ask } from "./ask.js";
import { byId } from "./dom.js";
import { explain, say } from "./explain.js";

const DOWN = "The service is not answering, so this run cannot be shown just now. This page keeps trying.";
export const dialog = document.querySelector("dialog");
let shown = {}; // the run's id, and what is known of it

export function openRun(task, id) {
  shown = { id };
  byId("run-title").textContent = `Run ${id}`;
  byId("save").hidden = byId("stale").hidden = true;
  Object.assign(byId("save"), { href: `run.html?${new URLSearchParams({ id })}`, download: `${id}.html` });
  say("Loading…");
  dialog.showModal();
  followRun(task);
}

export async function followRun(task) {
  const asked = shown;
  if (!dialog.open || asked.waiting) return;
  asked.waiting = true;
  const before = asked.run;
  const run = await ask("run.json", { id: asked.id, has: before && "course" in before ? before.offset : "" });
  asked.waiting = false;
  if (asked !== shown) return;
  byId("stale").hidden = run !== undefined || !before;
  byId("save").hidden = !run?.at;
  if (run === undefined) return before || say(DOWN);
  // Measurements that the page has are not sent again.
  asked.run = run && { ...(before?.course !== undefined && !run.unread && { course: before.course }), ...run };
  if (run) explain(task, asked.run);
  else say("No run with this id is on record. It may have been forgotten, or be older than the record.");
}

// The second click of a double click lands on the dialog that the first one opened.
dialog.addEventListener("click", (event) => {
  if (event.detail > 1) event.preventDefault();
  else if (event.target === dialog) dialog.close();
});
