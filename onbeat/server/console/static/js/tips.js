// The note that follows the pointer over charts and strips.

import { h, put } from "./dom.js";
import { formatTime } from "./times.js";

export function showTips() {
  const tip = h("div", { class: "tip", hidden: true });
  document.body.append(tip);
  addEventListener("scroll", () => (tip.hidden = true));
  addEventListener("pointerover", ({ target }) => {
    const source = target.closest?.("[data-tip]");
    tip.hidden = !source;
    if (!source) return;
    put(tip, h("b", {}, formatTime(Date.parse(source.dataset.at), "fire")), source.dataset.tip);
    tip.style.left = 0;
    const { x, y, width } = source.getBoundingClientRect();
    const rightmost = document.documentElement.clientWidth - tip.offsetWidth - 8;
    tip.style.left = `${Math.max(8, Math.min(rightmost, x + (width - tip.offsetWidth) / 2))}px`;
    tip.style.top = `${Math.max(8, y - tip.offsetHeight - 6)}px`;
  });
}
