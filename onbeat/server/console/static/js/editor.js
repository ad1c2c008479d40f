// A textarea with line numbers, colours for YAML, and an error shown at its line.

import { h, icon, put, sentence } from "./dom.js";

const LARGEST_COLOURED = 60_000, BLOCK = 100;
const TOKENS = /(?<comment>(?:^|\s)#.*)|(?<=^ *(?:- +)?)(?<key>[\w.-]+)(?=:(?: |$))|(?<expression>\$\{\{.*?\}\})/gm;

function coloured(text) {
  const pieces = [];
  let end = 0;
  for (const match of text.matchAll(TOKENS)) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name]);
    pieces.push(text.slice(end, match.index), h("span", { class: `token-${kind}` }, match[0]));
    end = match.index + match[0].length;
  }
  return [...pieces, text.slice(end)];
}

export class Editor {
  isYaml = true;
  #numbers = h("pre", { class: "numbers", "aria-hidden": "true" });
  #painted = h("pre", { class: "painted", "aria-hidden": "true" });
  #band = h("div", { class: "band", hidden: true });
  #fault = h("button", { class: "fault", type: "button", hidden: true, click: () => this.goTo(this.#faultLine) });
  #scroller = h("div", { class: "editor-scroller" });
  #faultLine = null;
  #lineCount = 0;

  /** What has been typed into `area` already stays, and so does the caret. */
  constructor(area) {
    const hasFocus = area === document.activeElement;
    this.area = area;
    area.wrap = "off";
    area.autocapitalize = "off";
    area.replaceWith(h("div", { class: "editor" }, this.#scroller, h("div", { "aria-live": "polite" }, this.#fault)));
    this.#scroller.append(h("div", { class: "sheet" }, this.#band, this.#numbers, this.#painted, area));
    area.addEventListener("input", () => this.#paint());
    area.addEventListener("scroll", () => area.scrollTo(0, 0)); // the sheet grows instead
    area.addEventListener("keydown", (event) => event.key === "Enter" && this.#keepIndent(event));
    if (hasFocus) area.focus({ preventScroll: true });
    this.#paint();
  }

  get value() {
    return this.area.value;
  }

  set value(text) {
    if (text !== this.area.value) this.area.value = text;
    this.#paint();
  }

  /** Type `text` at `position`, so that it can be undone. */
  insert(position, text) {
    this.area.focus({ preventScroll: true });
    this.area.setSelectionRange(position, position);
    document.execCommand("insertText", false, text);
  }

  /** Without a message it clears the fault. */
  showFault(message, line) {
    this.#faultLine = line;
    this.#fault.hidden = !message;
    put(this.#fault, icon("warning"), h("span", {}, line && h("b", {}, `Line ${line}: `), message && sentence(message)));
    this.#mark(message && line, "band at-fault");
  }

  leadToFault(message, line) {
    this.showFault(message, line);
    this.goTo(line ?? 1);
    this.area.closest(".editor").scrollIntoView({ block: "center" });
  }

  reveal(line) {
    if (!this.#faultLine) this.#mark(line, "band");
    const height = parseFloat(getComputedStyle(this.area).lineHeight);
    this.#scroller.scrollTo(0, line * height - this.#scroller.clientHeight / 3);
  }

  goTo(line) {
    if (!line) return;
    const start = this.value.split("\n", line - 1).reduce((sum, text) => sum + text.length + 1, 0);
    this.area.focus({ preventScroll: true });
    this.area.setSelectionRange(start, start);
    this.reveal(line);
  }

  #mark(line, className) {
    Object.assign(this.#band, { hidden: !line, className });
    this.#band.style.setProperty("--line-number", line || 0);
  }

  /** In blocks, so that a keystroke in a long text lays out only one of them again. */
  #paint() {
    const lines = this.value.split("\n"), isColoured = this.isYaml && this.value.length < LARGEST_COLOURED;
    const blocks = this.#painted.children, count = Math.ceil(lines.length / BLOCK);
    for (let index = 0; index < count; index++) {
      const text = `${lines.slice(index * BLOCK, (index + 1) * BLOCK).join("\n")}\n`;
      const block = blocks[index] ?? this.#painted.appendChild(h("div"));
      if (block.textContent !== text) put(block, isColoured ? coloured(text) : text);
    }
    while (blocks.length > count) this.#painted.lastChild.remove();
    if (lines.length !== this.#lineCount) this.#numbers.textContent = lines.map((_, index) => index + 1).join("\n");
    this.#lineCount = lines.length;
  }

  #keepIndent(event) {
    const { selectionStart, selectionEnd, readOnly } = this.area;
    if (readOnly || event.isComposing || selectionStart !== selectionEnd) return;
    const before = this.value.slice(0, selectionStart);
    const indent = before.slice(before.lastIndexOf("\n") + 1).match(/^ */)[0];
    if (!indent) return;
    event.preventDefault();
    this.insert(selectionStart, `\n${indent}`);
  }
}
