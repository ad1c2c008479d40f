// Shows a log as it arrives: the newest part of it, following its end unless the reader has scrolled away.

import { h, oncePerFrame, put } from "./dom.js";

const MOST_CHARACTERS = 2_000_000, MOST_BLOCKS = 1000, BLOCK = 16_000;
// More than is shown, so that the notice appears if there is more still.
export const CHARACTERS_TO_FETCH = 2 * MOST_CHARACTERS;
const TERMINAL_CODES = /\x1b\[[0-?]*[ -/]*[@-~]/g;

const sourceOf = ({ step, item, attempt }) => `${step}${item === null ? "" : `[${item}]`}${attempt > 1 ? ` (attempt ${attempt})` : ""}`;

export class Log {
  #blocks = [];
  #characters = 0;
  #isFollowing = true;
  #notice = h("p", { class: "log-notice" });
  #draw = oncePerFrame(() => this.#flush());

  constructor(view) {
    this.view = view;
    let top = 0;
    view.addEventListener("scroll", () => {
      const isAtEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 30;
      this.#isFollowing = isAtEnd || (this.#isFollowing && view.scrollTop >= top);
      top = view.scrollTop;
    });
  }

  clear() {
    this.#blocks = [];
    this.#characters = 0;
    this.#isFollowing = true;
    this.#notice.textContent = "Nothing has been written yet.";
    put(this.view, this.#notice);
  }

  add(chunk) {
    if (!this.#blocks.length) this.#notice.textContent = "";
    const source = sourceOf(chunk), last = this.#blocks.at(-1);
    let text = chunk.text.replace(TERMINAL_CODES, "");
    this.#characters += text.length;
    if (last?.source === source) {
      // A new block starts at a line's start, unless the line is very long.
      const cut = last.text.length < BLOCK ? text.length : last.text.endsWith("\n") ? 0 : text.indexOf("\n") + 1;
      last.text += text.slice(0, cut);
      text = text.slice(cut);
    }
    if (text) this.#blocks.push({ source, text, written: 0, isFirst: last?.source !== source });
    while (this.#characters > MOST_CHARACTERS || this.#blocks.length > MOST_BLOCKS) {
      const oldest = this.#blocks.shift();
      oldest.element?.remove();
      this.#characters -= oldest.text.length;
      this.#notice.textContent = "Earlier output is left out. Choose a step to see its own, or use the command onbeat logs.";
    }
    this.#draw();
  }

  end() {
    if (!this.#blocks.length) this.#notice.textContent = "Nothing was written.";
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
