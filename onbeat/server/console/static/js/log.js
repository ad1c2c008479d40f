// Shows a part of a log. As more arrives it drops the oldest, and follows the end unless the reader has scrolled away.

import { h, oncePerFrame, put } from "./dom.js";
import { sourceOf } from "./steps.js";

export const MOST_BLOCKS = 1000;
const MOST_CHARACTERS = 2_000_000, BLOCK = 16_000;

export const withoutCodes = (text) => text.replace(/\x1b\[[0-?]*[ -/]*[@-~]/g, "");

export class Log {
  #blocks = [];
  #characters = 0;
  #isFollowing = true;
  #notice = h("p", { class: "log-notice" });
  #draw = oncePerFrame(() => this.#flush());

  /** `onDrop` is told when the start of what it showed is gone. */
  constructor(view, onDrop) {
    Object.assign(this, { view, onDrop });
    new ResizeObserver(this.#draw).observe(view);
    let top = 0;
    view.addEventListener("scroll", () => {
      const isAtEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 30;
      this.#isFollowing = isAtEnd || (this.#isFollowing && view.scrollTop >= top);
      top = view.scrollTop;
    });
  }

  get firstCursor() {
    return this.#blocks[0].cursor;
  }

  get lastCursor() {
    return this.#blocks.at(-1).lastCursor;
  }

  clear() {
    this.#blocks = [];
    this.#characters = 0;
    this.#isFollowing = true;
    this.#notice.textContent = "Loading…";
    put(this.view, this.#notice);
  }

  add(chunk) {
    if (!this.#blocks.length) this.#notice.textContent = "";
    const source = sourceOf(chunk), last = this.#blocks.at(-1);
    let text = withoutCodes(chunk.text), lent = "";
    this.#characters += text.length;
    if (last?.source === source) {
      // A new block starts at a line's start, unless the line is very long.
      const cut = last.text.length < BLOCK ? text.length : last.text.endsWith("\n") ? 0 : text.indexOf("\n") + 1;
      last.text += lent = text.slice(0, cut);
      last.lastCursor = chunk.cursor;
      text = text.slice(cut);
    }
    const isFirst = last?.source !== source;
    if (text || isFirst) this.#blocks.push({ source, text, lent, cursor: chunk.cursor, lastCursor: chunk.cursor, written: 0, isFirst });
    while (this.#characters > MOST_CHARACTERS || this.#blocks.length > MOST_BLOCKS) {
      const oldest = this.#blocks.shift(), [next] = this.#blocks;
      oldest.element?.remove();
      this.#characters -= oldest.text.length - next.lent.length;
      // It takes back the start of its chunk, so that the earlier part ends where this one begins.
      next.element?.lastChild.prepend(next.lent);
      if (next.element) next.written += next.lent.length;
      next.text = next.lent + next.text;
      this.onDrop();
    }
    this.#draw();
  }

  showPart(chunks, { fromEnd }) {
    this.clear();
    this.#isFollowing = fromEnd;
    chunks.forEach((chunk) => this.add(chunk));
    this.view.scrollTop = 0;
    this.#flush();
  }

  /** Marks a line that ends in the chunk with this cursor, and scrolls to it. */
  reveal(cursor, line) {
    const wanted = withoutCodes(line).replace(/^…|…$/g, ""), holder = this.#blocks.findIndex((block) => BigInt(block.lastCursor) >= BigInt(cursor));
    for (const { text, element } of this.#blocks.slice(holder, holder + 2)) {
      const whole = `\n${text}`.indexOf(`\n${wanted}\n`), at = whole < 0 ? text.indexOf(wanted) : whole;
      if (at < 0) continue;
      const mark = h("mark", {}, wanted);
      put(element.lastChild, text.slice(0, at), mark, text.slice(at + wanted.length));
      return mark.scrollIntoView({ block: "center" });
    }
  }

  /** Says why there is no text, while there is none. */
  explain(words) {
    if (!this.#blocks.length) this.#notice.textContent = words;
  }

  #flush() {
    for (const block of this.#blocks.filter(({ text, written }) => written < text.length)) {
      block.element ??= this.view.appendChild(
        h("div", { class: block.isFirst ? "log-block first" : "log-block" }, h("b", { title: block.source }, block.isFirst && block.source), h("pre")),
      );
      block.element.lastChild.append(block.text.slice(block.written));
      block.written = block.text.length;
      // The browser lays out a large block only when it is in view, and until then takes its lines for its height.
      block.element.classList.toggle("large", block.written > BLOCK / 4);
      block.element.style.setProperty("--lines", block.text.trimEnd().split("\n").length);
    }
    if (this.#isFollowing) this.view.scrollTop = this.view.scrollHeight;
  }
}
