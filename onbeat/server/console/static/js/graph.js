// Draws a graph of steps that can be panned and zoomed. Of a large one, only what is in view exists.

import { $, clipped, oncePerFrame, put, svg } from "./dom.js";
import { shortLabels } from "./labels.js";
import { layOut } from "./layout.js";
import { TONES, chooseByKeys, labelOf, tookOf } from "./steps.js";

const WIDTH = 160, HEIGHT = 48, MARGIN = 24;
const ACROSS = { along: WIDTH + 44, cross: HEIGHT + 16 };
const DOWN = { along: HEIGHT + 36, cross: WIDTH + 16 };
const DRAWN_WHOLE = 300, MOST_EDGES = 1500;
const SMALLEST = 0.15, SMALLEST_LEGIBLE = 0.6, COMFORTABLE = 0.75, LARGEST = 1.6;
const MARK = 16;

const textStart = (step) => (step?.status ? 34 : 12); // after the icon of its state

/** What sets a step apart, each as an icon and its meaning. */
export const marksOf = (step) =>
  [
    step.kind === "approve" && ["person", "waits for approval"],
    step.polls && ["retry", "polls"],
    step.forEach && ["items", "runs for each item"],
    step.savesArtifacts && ["file", "saves artifacts"],
  ].filter(Boolean);

export class Graph {
  #edges = svg("path", { class: "edges" });
  #chosenEdges = svg("path", { class: "edges chosen" });
  #boxes = svg("g");
  #world = svg("g", {}, this.#edges, this.#chosenEdges, this.#boxes);
  #picture = svg("svg", {}, this.#world);
  #layout = layOut([]);
  #drawn = new Map();
  #shortLabel;
  #scale = 1;
  #size = { width: 0, height: 0 };
  #isDown = false;
  #chosen = null;

  /** Call after a step's state has changed. */
  redraw = oncePerFrame(() => this.#draw());

  constructor(root, onChoose) {
    this.view = $(".graph-view", root);
    this.onChoose = onChoose;
    this.sheet = this.view.appendChild(put(document.createElement("div"), this.#picture));
    this.view.addEventListener("scroll", this.redraw);
    new ResizeObserver(() => this.#zoom(this.#scale)).observe(this.view);
    $(".graph-zoom", root).addEventListener("click", ({ target }) => {
      const scales = { in: this.#scale * 1.3, out: this.#scale / 1.3, fit: this.#fitting(this.#size) };
      this.#zoom(scales[target.closest("button")?.dataset.zoom] ?? this.#scale);
    });
    chooseByKeys(this.view, () => this.#layout.nodes.map(({ step }) => step), () => this.#chosen, onChoose);
    this.#panByDragging();
  }

  /** With `shrink`, the view gives up the height that the graph does not need. */
  show(steps, { shrink = false } = {}) {
    const isFirst = !this.#layout.nodes.length;
    const { ranks, breadth, nodes } = (this.#layout = layOut(steps));
    const across = { width: (ranks - 1) * ACROSS.along + WIDTH + 2 * MARGIN, height: breadth * ACROSS.cross + 2 * MARGIN };
    const down = { width: breadth * DOWN.cross + 2 * MARGIN, height: (ranks - 1) * DOWN.along + HEIGHT + 2 * MARGIN };
    const isWide = this.view.clientWidth > 1.5 * this.view.clientHeight;
    // Many steps side by side read better as a column, so a graph runs down only if its breadth fits.
    const fitsDown = down.width * SMALLEST_LEGIBLE <= this.view.offsetWidth;
    this.#isDown = fitsDown && this.#fitting(down) - this.#fitting(across) > (isWide ? 0.1 : -0.001);
    this.#size = this.#isDown ? down : across;
    this.#shortLabel = shortLabels(steps, WIDTH - 8 - textStart(steps[0]), "550 13px");
    this.#drawn.clear();
    put(this.#boxes);
    const fitting = this.#fitting(this.#size), scale = fitting >= SMALLEST_LEGIBLE ? fitting : COMFORTABLE;
    if (shrink) this.view.style.maxHeight = `${Math.max(140, Math.ceil(this.#size.height * scale) + 16)}px`;
    this.#zoom(scale);
    if (isFirst && nodes.length) this.reveal(nodes[0].step.id);
  }

  choose(id) {
    this.#chosen = id;
    this.reveal(id);
  }

  reveal(id) {
    const node = this.#layout.nodes.find(({ step }) => step.id === id);
    if (node && !this.#isInView(node, -WIDTH / 2, -HEIGHT / 2)) this.#centre(this.#point(node));
    this.redraw();
  }

  #fitting({ width, height }) {
    return Math.min(1, this.view.offsetWidth / (width + 1), this.view.offsetHeight / (height + 1));
  }

  #point({ rank, offset }) {
    return this.#isDown
      ? [MARGIN + offset * DOWN.cross, MARGIN + rank * DOWN.along + HEIGHT / 2]
      : [MARGIN + rank * ACROSS.along + WIDTH / 2, MARGIN + offset * ACROSS.cross];
  }

  #isInView(place, slackX, slackY) {
    const [x, y] = this.#point(place), { left, top, right, bottom } = this.window;
    return x > left - slackX && x < right + slackX && y > top - slackY && y < bottom + slackY;
  }

  /** Notes which part of the graph is in view. A graph smaller than the view is in its middle. */
  #measure() {
    const { scrollLeft, scrollTop, clientWidth, clientHeight } = this.view, scale = this.#scale;
    const width = clientWidth / scale, height = clientHeight / scale;
    const left = scrollLeft / scale - Math.max(0, width - this.#size.width) / 2;
    const top = scrollTop / scale - Math.max(0, height - this.#size.height) / 2;
    this.window = { left, top, right: left + width, bottom: top + height };
  }

  #centre([x, y]) {
    this.view.scrollTo(x * this.#scale - this.view.clientWidth / 2, y * this.#scale - this.view.clientHeight / 2);
    this.#measure();
  }

  #zoom(scale) {
    this.#measure();
    const { left, top, right, bottom } = this.window;
    // A graph that is drawn whole costs no more when it is small, so it may always shrink to fit.
    const smallest = this.#layout.nodes.length <= DRAWN_WHOLE ? Math.min(SMALLEST, this.#fitting(this.#size)) || SMALLEST : SMALLEST;
    this.#scale = Math.max(smallest, Math.min(LARGEST, scale));
    this.sheet.style.width = `${this.#size.width * this.#scale}px`;
    this.sheet.style.height = `${this.#size.height * this.#scale}px`;
    // The picture is as large as the view and sticks to it, so its size does not depend on the graph's.
    this.#picture.style.width = `${this.view.clientWidth}px`;
    this.#picture.style.height = `${this.view.clientHeight}px`;
    this.#centre([(left + right) / 2, (top + bottom) / 2]);
    this.redraw();
  }

  #draw() {
    this.#measure();
    const { nodes, edges } = this.#layout, { left, top } = this.window;
    const isShown = (place) => nodes.length <= DRAWN_WHOLE || this.#isInView(place, WIDTH, 2 * HEIGHT);
    this.#world.setAttribute("transform", `scale(${this.#scale}) translate(${-left} ${-top})`);
    for (const node of nodes) {
      if (isShown(node)) this.#drawBox(node);
      else if (this.#drawn.has(node)) {
        this.#drawn.get(node).box.remove();
        this.#drawn.delete(node);
      }
    }
    const shownEnds = (edge) => isShown(edge[0]) + isShown(edge.at(-1));
    const shown = [2, 1].flatMap((ends) => edges.filter((edge) => shownEnds(edge) === ends)).slice(0, MOST_EDGES);
    const chosen = shown.filter((edge) => [edge[0].step.id, edge.at(-1).step.id].includes(this.#chosen));
    this.#edges.setAttribute("d", shown.map((edge) => this.#curve(edge)).join(""));
    this.#chosenEdges.setAttribute("d", chosen.map((edge) => this.#curve(edge)).join(""));
  }

  #drawBox(node) {
    const { step } = node, tone = TONES[step.status], isChosen = step.id === this.#chosen;
    const note = [step.kind, tookOf(step) || step.status].filter(Boolean).join(" · ");
    const marks = marksOf(step), label = [labelOf(step), ...marks.map(([, meaning]) => meaning), step.status].filter(Boolean).join(", ");
    if (!this.#drawn.has(node)) {
      const [x, y] = this.#point(node);
      const box = svg("g", { role: "button", "data-step": step.id, transform: `translate(${x - WIDTH / 2} ${y - HEIGHT / 2})` });
      this.#drawn.set(node, { box: this.#boxes.appendChild(box) });
    }
    const drawn = this.#drawn.get(node), look = `${label} ${note} ${isChosen}`;
    if (drawn.look === look) return;
    drawn.look = look;
    drawn.box.setAttribute("class", `node ${tone ?? ""}`);
    drawn.box.setAttribute("aria-label", label);
    drawn.box.setAttribute("aria-pressed", isChosen);
    const x = textStart(step);
    put(
      drawn.box,
      svg("title", {}, label),
      svg("rect", { width: WIDTH, height: HEIGHT, rx: 8 }),
      tone && svg("use", { href: `#i-${tone}`, x: 11, y: 16, width: 16, height: 16 }),
      svg(
        "svg", // cuts off wide letters
        { width: WIDTH - 6, height: HEIGHT },
        svg("text", { x, y: 21 }, this.#shortLabel(step)),
        svg("text", { x, y: 37, class: "note" }, clipped(note, 22 - 3 * marks.length)),
      ),
      marks.map(([shape], index) => svg("use", { class: "mark", href: `#i-${shape}`, x: WIDTH - 6 - MARK * (marks.length - index), y: 27, width: 13, height: 13 })),
    );
  }

  #curve(edge) {
    const half = (this.#isDown ? HEIGHT : WIDTH) / 2;
    const at = ([along, cross]) => (this.#isDown ? `${cross} ${along}` : `${along} ${cross}`);
    const points = edge.map((place) => (this.#isDown ? this.#point(place).reverse() : this.#point(place)));
    let path = `M${at([points[0][0] + half, points[0][1]])}`;
    points.slice(1).forEach(([along, cross], index) => {
      const [fromAlong, fromCross] = points[index], middle = (fromAlong + along) / 2 - 2;
      path += `C${at([middle, fromCross])} ${at([middle, cross])} ${at([along - half - 6, cross])}`;
      path += `L${at([index < points.length - 2 ? along + half : along - half - 1, cross])}`;
    });
    const [along, cross] = points.at(-1), tip = along - half - 1;
    return `${path}M${at([tip - 4, cross - 3.5])}L${at([tip, cross])}L${at([tip - 4, cross + 3.5])}`;
  }

  #panByDragging() {
    let dragged = 0, pressed;
    this.#picture.addEventListener("pointerdown", ({ target }) => {
      dragged = 0;
      pressed = target.closest("[data-step]")?.dataset.step; // its parts may be redrawn before the release
    });
    this.#picture.addEventListener("pointermove", ({ buttons, pointerType, movementX, movementY }) => {
      if (buttons !== 1 || pointerType !== "mouse") return;
      dragged += Math.abs(movementX) + Math.abs(movementY);
      this.view.scrollBy(-movementX, -movementY);
    });
    this.#picture.addEventListener("pointerup", () => dragged < 5 && this.onChoose(pressed ?? null));
  }
}
