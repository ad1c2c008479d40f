// The cadence of the schedule form: in English, with its next fires, as one types.

import { api } from "./api.js";
import { $, $$, debounced, h, put, sentence } from "./dom.js";
import { clearErrors, readSettings, showError } from "./fields.js";
import { inOwnZone, time, viewerZone } from "./times.js";

export class CadenceFields {
  #turn = 0;

  constructor(form, stored) {
    Object.assign(this, { fields: form.elements, root: $(".when", form), stored });
    put($("#zones"), ["UTC", ...Intl.supportedValuesOf("timeZone")].map((zone) => h("option", { value: zone })));
    if (!stored?.timezone) this.fields.timezone.value = viewerZone;
    this.#showTiming();
    this.initial = JSON.stringify(this.read());
    this.root.addEventListener("input", debounced(() => this.#preview(), 200));
    this.root.addEventListener("input", () => this.#showTiming());
    this.#preview();
  }

  read() {
    const fields = readSettings(this.root);
    fields[this.fields.timing.value] ??= ""; // so that the refusal is about this field
    return fields;
  }

  /** The preview, or a refusal. */
  async check() {
    const fields = this.read();
    // Left alone, a stored cadence keeps its phase and its jitter, and may even have ended.
    if (this.stored && JSON.stringify(fields) === this.initial) return api("POST", `/schedules/${this.stored.id}/preview`, {});
    try {
      return await api("POST", "/preview", fields);
    } catch (error) {
      error.message = this.#inOwnWords(error.message);
      throw error;
    }
  }

  /** With the form's labels in place of flags. */
  #inOwnWords(message) {
    const labels = new Map($$("[data-flag]", this.root).map((place) => [place.dataset.flag, `“${$("label", place).textContent}”`]));
    return message.replace(/--[\w-]+/g, (flag) => labels.get(flag) ?? flag);
  }

  #showTiming() {
    $$("[data-timing]", this.root).forEach((part) => (part.hidden = !part.dataset.timing.split(" ").includes(this.fields.timing.value)));
    // An interval has a zone only for the sake of its calendar.
    if (this.fields.calendar.value.trim()) this.fields.timezone.closest("[data-timing]").hidden = false;
    this.fields.onClosed.closest("[data-setting]").hidden = !this.fields.calendar.value.trim();
  }

  async #preview() {
    const turn = ++this.#turn, answer = await this.check().catch((error) => error);
    if (turn !== this.#turn) return;
    clearErrors(this.root);
    if (answer.field) showError(this.root, answer.field, answer.message, { focus: false });
    if (answer instanceof Error) {
      return put($("#preview"), h("p", { class: "muted" }, answer.field ? "The next fires appear when the cadence is valid." : answer.message));
    }
    const { description, fires, timezone, notes, clockChanges } = answer;
    const fire = (at) =>
      h("li", {}, time(at, "fire", timezone), time(at, "relative"), h("p", { class: "detail" }, inOwnZone(Date.parse(at), timezone, "day")));
    put(
      $("#preview"),
      h("h3", {}, description),
      h("p", { class: "muted" }, fires.length ? `Next fires, in ${viewerZone}` : "It has no more fires."),
      h("ol", {}, fires.map(fire)),
      [...notes.map((note) => this.#inOwnWords(note)), ...clockChanges.map(({ note }) => note)].map((note) => h("p", { class: "notice skipped" }, sentence(note))),
      this.fields.jitter.value && this.fields.jitter.value !== this.stored?.jitter && h("p", { class: "hint" }, "The delay is an example; it is drawn when you save."),
    );
  }
}
