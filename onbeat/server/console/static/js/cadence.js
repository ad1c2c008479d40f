// The cadence of the schedule form: in English, with its next fires, as one types.

import { Refusal, api } from "./api.js";
import { $, $$, debounced, h, put, sentence } from "./dom.js";
import { clearErrors, showError } from "./fields.js";
import { inOwnZone, time, viewerZone } from "./times.js";

const FLAGS = { "--until": "“Not after”", "--from": "“Not before”", "--jitter": "jitter", "--cron": "a cron" };

export class CadenceFields {
  #turn = 0;

  constructor(form, stored) {
    Object.assign(this, { fields: form.elements, root: $(".when", form), stored });
    put($("#zones"), ["UTC", ...Intl.supportedValuesOf("timeZone")].map((zone) => h("option", { value: zone })));
    if (!stored?.cron) this.fields.timezone.value = viewerZone;
    this.initial = JSON.stringify(this.read());
    this.root.addEventListener("input", debounced(() => this.#preview(), 200));
    this.root.addEventListener("change", () => this.#showTiming());
    this.#showTiming();
    this.#preview();
  }

  read() {
    const typed = (name) => this.fields[name].value.trim() || null, isCron = this.fields.timing.value === "cron";
    return {
      interval: isCron ? null : (typed("interval") ?? ""),
      cron: isCron ? (typed("cron") ?? "") : null,
      timezone: isCron ? typed("timezone") : null,
      jitter: typed("jitter"),
      from: typed("from"),
      until: typed("until"),
    };
  }

  /** The preview. A refusal names the first field that the cadence cannot take. */
  async check() {
    const fields = this.read();
    // Left alone, a stored cadence keeps its phase and its jitter, and may even have ended.
    if (this.stored && JSON.stringify(fields) === this.initial) return api("POST", `/schedules/${this.stored.id}/preview`, {});
    try {
      return await api("POST", "/preview", fields);
    } catch (error) {
      if (error.code !== "invalid") throw error;
      const sofar = {};
      for (const [field, value] of Object.entries(fields).filter(([, value]) => value !== null)) {
        sofar[field] = value;
        await api("POST", "/preview", sofar).catch(({ message }) => {
          throw new Refusal(message.replace(/--\w+/g, (flag) => FLAGS[flag] ?? flag), { field });
        });
      }
      throw error;
    }
  }

  #showTiming() {
    $$("[data-timing]", this.root).forEach((part) => (part.hidden = part.dataset.timing !== this.fields.timing.value));
  }

  async #preview() {
    const turn = ++this.#turn, answer = await this.check().catch((error) => error);
    if (turn !== this.#turn) return;
    clearErrors(this.root);
    if (answer.field) showError(this.root, answer.field, answer.message, { focus: false });
    if (answer instanceof Error) {
      return put($("#preview"), h("p", { class: "muted" }, answer.field ? "The next fires appear when the cadence is valid." : answer.message));
    }
    const { description, fires, timezone, clockChanges } = answer;
    const fire = (at) =>
      h("li", {}, time(at, "fire", timezone), time(at, "relative"), h("p", { class: "detail" }, inOwnZone(Date.parse(at), timezone, "day")));
    put(
      $("#preview"),
      h("h3", {}, description),
      h("p", { class: "muted" }, fires.length ? `Next fires, in ${viewerZone}` : "It has no more fires."),
      h("ol", {}, fires.map(fire)),
      clockChanges.map(({ note }) => h("p", { class: "notice skipped" }, sentence(note))),
      this.fields.jitter.value && this.fields.jitter.value !== this.stored?.jitter && h("p", { class: "hint" }, "The delay is an example; it is drawn when you save."),
    );
  }
}
