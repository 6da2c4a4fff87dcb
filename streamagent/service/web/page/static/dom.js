// Builds elements. Strings only ever become text nodes, so users' text is never read as markup.

export const byId = (id) => document.getElementById(id);

/** `h("td.bad", {title}, ...children)`. The properties are optional; empty children are dropped. */
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const { style = {}, ...properties } = children[0]?.constructor === Object ? children.shift() : {};
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(style)) element.style.setProperty(key, value);
  element.append(...children.flat().filter((child) => child != null && child !== false));
  return element;
}

/** Returns whether anything changed. Unchanged content is left alone, so that selected text
 * survives a refresh, and a button that is drawn anew keeps the focus. */
export function show(id, ...children) {
  const target = byId(id);
  const fresh = h("div", ...children);
  if (fresh.innerHTML === target.innerHTML) return false;
  const focused = target.contains(document.activeElement) && document.activeElement;
  target.replaceChildren(...fresh.childNodes);
  if (focused && focused !== target) {
    const again = [...target.querySelectorAll("button")].find(({ value }) => value === focused.value);
    (again ?? target).focus({ preventScroll: true });
  }
  return true;
}

export const count = (n) => Math.round(n).toLocaleString("en");
export const plural = (n, noun) => `${count(n)} ${noun}${Math.round(n) === 1 ? "" : "s"}`;
export const fixed = (x) => x?.toFixed(3) ?? "–";

/** Only the whole is 100%, and only nothing is 0%. */
export function percent(share) {
  if (share == null) return "–";
  if (share > 0.99 && share < 1 - 1e-9) return ">99%";
  return share > 1e-9 && share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`;
}

/** Some steps, as a time where a step's `seconds` are known. */
export function duration(steps, seconds) {
  const minutes = (steps * seconds) / 60;
  if (!(minutes >= 2)) return plural(steps, "step");
  return minutes < 120 ? plural(minutes, "minute") : plural(minutes / 60, "hour");
}

export function clock(seconds) {
  const date = new Date(1000 * seconds);
  if (date.toDateString() === new Date().toDateString()) return date.toLocaleTimeString("en-GB");
  return date.toLocaleString("en-GB", { day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" });
}

export const date = (seconds) => new Date(1000 * seconds).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "long" });
export const time = (seconds) => h("time", clock(seconds));
export const empty = (text) => h("p.empty", text);
export const badge = (tone, text) => h(`span.badge.${tone}`, text);

/** An id on one line. A long one loses its middle, since its end names the well. */
export function runName(id) {
  const letters = [...id];
  return h("b.name", { title: id }, h("span", letters.slice(0, -6).join("")), h("span", letters.slice(-6).join("")));
}

/** The name of the CSS variable with a class's colour. */
export const hue = (task, name) => `--c${Math.max(0, task.classes.indexOf(name)) % 8}`;
export const tone = (task, name) => ({ "--tone": `var(${hue(task, name)})` });
export const className = (task, name) => h("span.class", { style: tone(task, name) }, name);

/** A bar of `[share, style]` parts. */
export function meter(...parts) {
  const part = ([share, style]) => h("i", { style: { ...style, width: `${100 * share}%` } });
  return h("span.meter", parts.map(part));
}

export function table(heads, rows) {
  return h("table", h("thead", h("tr", heads.map((head) => h("th", head)))), h("tbody", rows));
}

export const row = (...cells) => h("tr", cells.map((cell) => h("td", cell)));
