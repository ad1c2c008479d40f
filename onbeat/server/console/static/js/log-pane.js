// The log of a run, a step or an item: its end as it is written, any earlier part, a search and a download.

import { api, confirmAnswers, queryOf } from "./api.js";
import { complain } from "./dialog.js";
import { $, debounced, h } from "./dom.js";
import { download } from "./downloads.js";
import { connection, refresh } from "./live.js";
import { LogSearch, marked } from "./log-search.js";
import { Log, MOST_BLOCKS } from "./log.js";
import { sourceOf } from "./steps.js";

export class LogPane {
  #log = new Log($("#log"), () => this.#offer({ earlier: true }));
  #search = new LogSearch($("#log-matches"), (line, text) => this.#match(line, text));
  #choice;
  #stream;
  #cursor; // of the last chunk that was streamed
  #isStreamDone = false;
  #isAtEnd = true; // and not on a part that the reader has turned to
  #views = 0;
  #reconnectTimer;

  /** The log's stream also tells of each change of a step, and of the run's end. */
  constructor(run, { onStep, onEnd, isEnded }) {
    Object.assign(this, { run, onStep, onEnd, isEnded });
    const turns = {
      start: () => this.#showPart({}),
      earlier: () => this.#showPart({ before: this.#log.firstCursor }),
      later: () => this.#showPart({ cursor: this.#log.lastCursor }),
      end: () => this.#showEnd(),
    };
    for (const [name, turn] of Object.entries(turns)) $(`#log-${name}`).addEventListener("click", turn);
    $("#log-search").addEventListener("input", debounced(() => this.#find(), 300));
    $("#log-download").addEventListener("click", download);
    addEventListener("connection", () => this.#sayState());
  }

  /** `choice` is a step and an item, either of which may be null. */
  show(choice) {
    if (!this.#choice) document.addEventListener("visibilitychange", () => this.#listen());
    this.#choice = choice;
    $("#log-download").href = `/api/v1${this.#path({ download: true })}`;
    this.#showEnd();
    this.#find();
  }

  /** The part around a line that a search found. */
  async showLine(cursor, text) {
    const previous = await api("GET", this.#path({ before: cursor, limit: 2 })).catch(complain);
    if (!previous) return;
    // The line may begin in the chunk before its own.
    await this.#showPart({ cursor: previous.items.at(-2)?.cursor });
    this.#log.reveal(cursor, text);
  }

  #path(query) {
    return `/runs/${this.run}/logs?${queryOf({ ...this.#choice, ...query })}`;
  }

  #find() {
    const text = $("#log-search").value;
    if (text.trim()) this.#search.start(text, { run: this.run, ...this.#choice });
    else this.#search.stop();
  }

  #match(line, text) {
    const button = h("button", { click: () => this.showLine(line.cursor, line.text) }, h("b", {}, sourceOf(line)), h("span", {}, marked(line.text, text)));
    return h("li", {}, button);
  }

  #offer({ earlier = !$("#log-earlier").disabled, later = !$("#log-later").disabled }) {
    $("#log-start").disabled = $("#log-earlier").disabled = !earlier;
    $("#log-later").disabled = !later;
    $("#log-end").disabled = this.#isAtEnd;
    $("#log-parts").hidden = this.#isAtEnd && !earlier;
  }

  async #lookForEarlier(before) {
    const view = this.#views, page = await api("GET", this.#path({ before, limit: 1 })).catch(() => null);
    if (view === this.#views && page?.items.length) this.#offer({ earlier: true });
  }

  async #showPart(place) {
    const view = ++this.#views, page = await api("GET", this.#path({ ...place, limit: MOST_BLOCKS })).catch(complain);
    if (view !== this.#views || !page?.items.length) return;
    this.#isAtEnd = false;
    this.#log.showPart(page.items, { fromEnd: "before" in place });
    this.#offer({ earlier: false, later: Boolean(page.next) });
    this.#sayState();
    await this.#lookForEarlier(page.items[0].cursor);
  }

  #showEnd() {
    this.#views++;
    this.#isAtEnd = true;
    this.#isStreamDone = false;
    this.#cursor = null;
    this.#log.clear();
    this.#offer({ earlier: false, later: false });
    this.#listen();
  }

  #sayState() {
    const isOpen = this.#stream?.readyState === EventSource.OPEN && connection === "live";
    $("#log-state").textContent = this.isEnded() || this.#isStreamDone || !this.#isAtEnd ? "" : isOpen ? "Live" : "Not connected";
  }

  #listen() {
    this.#stream?.close();
    clearTimeout(this.#reconnectTimer);
    // Browsers allow few connections to one host, so a tab out of sight gives up its own.
    if (document.hidden || this.#isStreamDone) return;
    const stream = (this.#stream = new EventSource(`/api/v1${this.#path({ cursor: this.#cursor, lastPage: true, limit: MOST_BLOCKS })}`));
    stream.onopen = () => {
      if (!this.isEnded()) this.#log.explain("Nothing has been written yet.");
      this.#sayState();
    };
    stream.onmessage = ({ data }) => this.#add(JSON.parse(data));
    stream.addEventListener("step", ({ data }) => this.onStep(JSON.parse(data)));
    stream.addEventListener("end", () => {
      stream.close();
      this.#isStreamDone = true;
      this.#log.explain("Nothing was written.");
      this.#sayState();
      this.onEnd();
    });
    stream.onerror = () => {
      stream.close();
      this.#sayState();
      this.#reconnectTimer = setTimeout(() => this.#listen(), 3000);
      confirmAnswers(`/api/v1${this.#path({ limit: 1 })}`).catch(({ message }) => {
        this.#log.explain(message);
        if (connection === "live") refresh();
      });
    };
  }

  #add(chunk) {
    if (this.#isAtEnd) this.#log.add(chunk);
    else if (BigInt(chunk.cursor) > BigInt(this.#log.lastCursor)) this.#offer({ later: true });
    if (this.#isAtEnd && !this.#cursor) this.#lookForEarlier(chunk.cursor);
    this.#cursor = chunk.cursor;
  }
}
