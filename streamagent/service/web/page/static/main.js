// Polls the service while the page is visible, and wires up the controls.

import { ask } from "./ask.js";
import { choose, showDecisions } from "./decisions.js";
import { followRun, openRun } from "./dialog.js";
import { byId, h, show } from "./dom.js";
import { showHealth, showOffline } from "./health.js";
import { showConfusion, showModels, showTrends } from "./learning.js";
import { showPlates } from "./plates.js";
import { showRejected, showRuns } from "./runs.js";
import { showTiles } from "./tiles.js";

const POLL_MS = 1000;
let state;

function render() {
  document.querySelector("main").hidden = false;
  const present = { decider: state.decider, guarantees: state.guarantees.length };
  for (const part of document.querySelectorAll("[data-needs]")) part.hidden = !present[part.dataset.needs];
  show("channel", state.task.channels.map((name) => h("option", { value: name }, name)));
  for (const part of [showHealth, showTiles, showTrends, showConfusion, showModels, showRejected]) part(state);
  if (state.decider) {
    showPlates(state);
    showRuns(state);
  }
}

async function refresh() {
  const fresh = await ask("overview.json", { channel: byId("channel").value, period: byId("period").value });
  document.body.classList.toggle("offline", !fresh);
  if (state) followRun(state.task);
  if (!fresh) return showOffline(state?.now);
  state = fresh;
  render();
  await showDecisions(state);
}

async function poll() {
  try {
    if (!document.hidden) await refresh();
  } finally {
    setTimeout(poll, POLL_MS);
  }
}

byId("plates").onclick = byId("open").onclick = byId("decisions").onclick = ({ target }) => {
  const button = target.closest("button") ?? target.closest("tr")?.querySelector("button");
  button?.focus({ preventScroll: true });
  if (button) openRun(state.task, button.value);
};
byId("tiles").onclick = ({ target }) => {
  if (!target.closest("button")) return;
  byId("find").value = "";
  byId("kind").value = target.closest("button").value;
  byId("kind").focus({ preventScroll: true });
  byId("kind").closest("section").scrollIntoView();
  choose(state);
};
byId("find").oninput = byId("kind").onchange = () => choose(state);
byId("find").form.onsubmit = async (event) => {
  event.preventDefault();
  const found = (await choose(state)) ?? [];
  const meant = found.length === 1 ? found[0] : found.find((run) => run.run_id === byId("find").value.trim());
  if (meant) openRun(state.task, meant.run_id);
};
byId("more").onclick = () => choose(state, true);
byId("period").onchange = () => Promise.all([choose(state), refresh()]);
byId("channel").onchange = refresh;
window.onresize = () => (byId("open").style.minHeight = "");
poll();
