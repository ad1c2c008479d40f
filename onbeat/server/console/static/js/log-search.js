// Shows the lines of logs that match, as the server finds them.

import { confirmAnswers, queryOf } from "./api.js";
import { h, put, sentence } from "./dom.js";
import { withoutCodes } from "./log.js";

const MOST_LINES = 500;

const literally = (text) => text.replace(/[\\.^$*+?{}[\]|()]/g, "\\$&");

/** A line's text, with what was searched for marked in it. */
export const marked = (line, text) =>
  withoutCodes(line).split(new RegExp(`(${literally(text)})`, "i")).map((part, index) => (index % 2 ? h("mark", {}, part) : part));

export class LogSearch {
  #stream;

  /** `rowOf` makes a line's `li`. */
  constructor(root, rowOf) {
    Object.assign(this, { root, rowOf });
  }

  /** `text` is found in any letter case, unless it `isPattern`. */
  start(text, filters, isPattern = false) {
    this.stop();
    const address = `/api/v1/logs?${queryOf({ ...filters, grep: isPattern ? text : `(?i)${literally(text)}`, limit: MOST_LINES + 1 })}`;
    const state = h("p", { class: "muted", role: "status" }, "Searching…"), lines = h("ol"), stream = (this.#stream = new EventSource(address));
    const conclude = (words) => {
      stream.close();
      state.textContent = sentence(words);
    };
    let count = 0;
    put(this.root, state, lines);
    stream.onmessage = ({ data }) => count++ < MOST_LINES && lines.append(this.rowOf(JSON.parse(data), text));
    stream.addEventListener("end", ({ data }) => {
      if (count > MOST_LINES) conclude(`These are the first ${MOST_LINES} lines that match. Narrow the search to see others.`);
      else conclude(count > 1 ? `${count} lines match.` : count ? "1 line matches." : "No line matches.");
      const { length } = JSON.parse(data).gaps;
      if (length) state.append(` ${length > 1 ? `${length} logs were` : "1 log was"} truncated, and what was dropped was not searched.`);
    });
    stream.onerror = ({ data }) => {
      conclude(data ? JSON.parse(data).message : "The search was interrupted, so there may be more.");
      if (!data) confirmAnswers(address).catch(({ message }) => conclude(message));
    };
  }

  stop() {
    this.#stream?.close();
    put(this.root);
  }
}
