// A list from the API, a page at a time, that can be loaded again without losing its place.

import { api } from "./api.js";
import { $, h, put, sentence } from "./dom.js";

export class PagedList {
  #path;
  #query;
  #cursors = [];
  #loads = 0;
  #shown;

  /** `rowOf` makes a record's `li`. Its controls need ids to keep the focus. */
  constructor(root, rowOf, emptyText) {
    Object.assign(this, { root, rowOf, emptyText });
  }

  /** Another path or query begins at its first page. */
  async show(path, query) {
    if (path !== this.#path || `${query}` !== `${this.#query}`) this.#cursors = [];
    this.#path = path;
    this.#query = query;
    const turn = ++this.#loads, cursor = this.#cursors.length ? `&cursor=${this.#cursors.at(-1)}` : "";
    const page = await api("GET", `${path}?${query}${cursor}`).catch(({ message }) => ({ items: [], message }));
    const state = JSON.stringify([path, `${query}`, page]);
    if (turn === this.#loads && state !== this.#shown) this.#draw(page);
    if (turn === this.#loads) this.#shown = state;
  }

  #draw({ items, next, message }) {
    const focused = this.root.contains(document.activeElement) && document.activeElement.id;
    const top = $("ul", this.root)?.scrollTop;
    const button = (id, text, cursors) => h("button", { class: "button", id: `${this.root.id}-${id}`, click: () => this.#turn(cursors) }, text);
    const buttons = [this.#cursors.length && button("back", "← Previous", this.#cursors.slice(0, -1)), next && button("on", "Next →", [...this.#cursors, next])];
    put(
      this.root,
      items.length ? h("ul", { class: "rows" }, items.map(this.rowOf)) : h("p", { class: "calm" }, sentence(message ?? this.emptyText)),
      buttons.some(Boolean) && h("nav", { class: "pager", "aria-label": "Pages" }, buttons),
    );
    $("ul", this.root)?.scrollTo(0, top);
    if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  }

  #turn(cursors) {
    this.#cursors = cursors;
    $("ul", this.root)?.scrollTo(0, 0);
    this.show(this.#path, this.#query);
  }
}
