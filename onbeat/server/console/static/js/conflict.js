// The question when what is being saved was changed by someone else in the meantime.

import { ask } from "./dialog.js";
import { h } from "./dom.js";

const MOST_LINES = 2000;
const LOOKS = { "+": "added", "-": "removed", "@": "place" };

/** `diff` has the lines of a unified difference. `act` saves regardless. */
export function askAboutConflict({ title, text, diff = [], confirm, act }) {
  const lines = diff.length > MOST_LINES ? [...diff.slice(0, MOST_LINES), "@@ The rest is left out @@"] : diff;
  const shown = lines.map((line) => h("span", { class: LOOKS[line[0]] }, `${line}\n`));
  const content = [h("p", {}, text), shown.length > 0 && h("pre", { class: "diff", tabindex: 0, "aria-label": "Difference" }, shown)];
  ask({ title, content, confirm, decline: "Keep editing", danger: true, act });
}
