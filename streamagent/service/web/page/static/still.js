// A list holds still while someone may be about to pick from it.

import { byId } from "./dom.js";

const HOLD_MS = 6000; // long enough to find a row after scrolling to it, or to press the next key
let touched = -Infinity;
let keyed = -Infinity;

addEventListener("pointerdown", ({ pointerType }) => pointerType !== "mouse" && (touched = performance.now()), true);
addEventListener("touchmove", () => (touched = performance.now()), { capture: true, passive: true });
addEventListener("keydown", () => (keyed = performance.now()), true);

const lately = (moment) => performance.now() - moment < HOLD_MS;

/** A finger does not hover, so after any touch every list holds. So it does behind the dialog,
 * which gives the focus back to what opened it. */
export function held(id) {
  const list = byId(id);
  if (lately(touched) || document.querySelector("dialog").open || list.querySelector(":active")) return true;
  if (lately(keyed) && list.contains(document.activeElement)) return true;
  return matchMedia("(hover: hover)").matches && Boolean(list.querySelector("tbody:hover, button.run:hover"));
}
