// Fills a saved page from the data inside it.

import { byId, date, h, show } from "./dom.js";
import { explain } from "./explain.js";

const { run, task, name, version, now } = JSON.parse(byId("data").textContent);
explain(task, run);
byId("run-details").open = true;
const settings = Object.entries(run.course?.settings ?? {});
byId("run").append(...settings.map(([key, value]) => h("p.note", h("b", `${key} `), h("code", JSON.stringify(value)))));
show("made", `Saved ${date(now)} from ${name}, by streamagent ${version}`);
