// A run's steps on a time axis. Only the rows in view exist.

import { h, icon, oncePerFrame, put } from "./dom.js";
import { shortLabels } from "./labels.js";
import { TONES, chooseByKeys, endOf, labelOf, tookOf } from "./steps.js";
import { formatDuration } from "./times.js";

const ROW = 32;
const LABEL_SHARE = 0.36; // as in the style sheet

const ranHere = ({ startedAt, reused }) => startedAt && !reused;

export class Gantt {
  #rows = h("div", { class: "gantt-rows" });
  #steps = [];
  #shortLabel;
  #chosen = null;

  redraw = oncePerFrame(() => this.#draw());

  /** `caption` is told the length of the axis. */
  constructor(view, caption, onChoose) {
    Object.assign(this, { view, caption });
    view.append(this.#rows);
    view.addEventListener("scroll", this.redraw);
    new ResizeObserver(() => this.#fitLabels()).observe(view);
    // Rows are redrawn at any moment, so a click is placed by its height.
    this.#rows.addEventListener("click", ({ clientY }) => {
      onChoose(this.#steps[Math.floor((clientY - this.#rows.getBoundingClientRect().top) / ROW)]?.id ?? null);
    });
    chooseByKeys(view, () => this.#steps, () => this.#chosen, onChoose);
  }

  show(steps) {
    this.#steps = steps;
    this.#rows.style.height = `${steps.length * ROW}px`;
    this.#fitLabels();
  }

  choose(id) {
    this.#chosen = id;
    this.reveal(id);
  }

  reveal(id) {
    const top = this.#steps.findIndex((step) => step.id === id) * ROW, { scrollTop, clientHeight } = this.view;
    if (top >= 0 && (top < scrollTop || top + 2 * ROW > scrollTop + clientHeight)) this.view.scrollTop = top - clientHeight / 2;
    this.redraw();
  }

  #fitLabels() {
    this.#shortLabel = shortLabels(this.#steps, LABEL_SHARE * (this.view.clientWidth - 32) - 2, "13px");
    this.redraw();
  }

  /** Where only its end would go, the style sheet cuts it more exactly. */
  #labelOf(step) {
    const short = this.#shortLabel(step);
    return labelOf(step).startsWith(short.slice(0, -1)) ? labelOf(step) : short;
  }

  #draw() {
    let start = Infinity, end = -Infinity;
    for (const step of this.#steps.filter(ranHere)) {
      start = Math.min(start, Date.parse(step.startedAt));
      end = Math.max(end, endOf(step));
    }
    this.caption.textContent = end >= start ? `${formatDuration(end - start)} in all` : "No step has started";
    const share = (ms) => `${(100 * ms) / Math.max(1, end - start)}%`;
    const first = Math.max(0, Math.floor(this.view.scrollTop / ROW) - 5);
    const rows = this.#steps.slice(first, first + Math.ceil(this.view.clientHeight / ROW) + 10).map((step, index) => {
      const began = Date.parse(step.startedAt), tone = TONES[step.status];
      return h(
        "div",
        { class: `gantt-row ${tone}`, "aria-current": step.id === this.#chosen && "true", style: { top: `${(first + index) * ROW}px` } },
        icon(tone),
        h("span", { class: "one-line" }, this.#labelOf(step)),
        h("span", { class: "track" }, ranHere(step) && h("i", { style: { left: share(began - start), width: share(endOf(step) - began) } })),
        h("span", { class: "took" }, tookOf(step) || step.status),
      );
    });
    put(this.#rows, rows);
  }
}
