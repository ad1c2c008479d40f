// The "When" of the schedule form: the fields that apply, and the fires that saving gives, as one types.

import { Refusal } from "./api.js";
import { $, $$, debounced, h, put, sentence } from "./dom.js";
import { clearErrors, readSettings, showError } from "./fields.js";
import { Month } from "./month.js";
import { inOwnZone, time, viewerZone } from "./times.js";

/** With the form's labels in place of flags, other than those in a quoted command or value. */
export function inOwnWords(message) {
  const labels = new Map($$("[data-flag]").map((place) => [place.dataset.flag, `“${$("label", place).textContent}”`]));
  return message.replace(/`[^`]*`|(?<!\w)'[^']*'|(--[\w-]+)(?: NAME)?/g, (whole, flag) => labels.get(flag) ?? whole);
}

export class CadenceFields {
  #turn = 0;
  #hadCadence;

  /** `preview(month)` asks the API what saving the form would give. */
  constructor(form, stored, preview) {
    Object.assign(this, { form, stored, fields: form.elements, root: $(".when", form), ask: preview });
    this.month = new Month($("#month"), () => this.preview());
    put($("#zones"), ["UTC", ...Intl.supportedValuesOf("timeZone")].map((zone) => h("option", { value: zone })));
    this.#hadCadence = this.hasCadence;
    this.#showParts();
    // A stored time without a zone is in UTC, and must stay so.
    const isZoneFree = !stored || (this.fields.timezone.closest("[hidden]") && !stored.from && !stored.until);
    if (isZoneFree) this.fields.timezone.value = viewerZone;
    this.#showParts();
    const previewSoon = debounced(() => this.preview(), 200);
    form.addEventListener("input", ({ target }) => {
      if (!this.root.contains(target) && target !== this.fields.expectBy) return;
      this.#showParts();
      previewSoon();
    });
  }

  get timing() {
    return this.fields.timing.value;
  }

  get hasCadence() {
    return "cadence" in $("[name=timing]:checked").dataset;
  }

  read() {
    if (!this.fields[this.timing].value.trim()) throw new Refusal("this cannot be left empty", { field: this.timing });
    return readSettings(this.root);
  }

  /** Each `data-when` lists the cases in which its part applies. */
  #showParts() {
    const { fields, timing, hasCadence } = this, has = (name) => Boolean(fields[name].value.trim());
    const isSchedule = timing !== "at", waits = hasCadence && fields.waits.checked;
    const cases = {
      [timing]: true,
      schedule: isSchedule,
      cadence: hasCadence,
      waits,
      calendar: hasCadence && has("calendar"),
      file: timing === "onFile" || (waits && has("onFile")),
      events: isSchedule && !hasCadence,
      // Other kinds have a zone only for the sake of days and times of day.
      zone: (isSchedule && has("expectBy")) || (hasCadence && has("calendar")) || (waits && has("giveUp")) || (!hasCadence && fields.timezone.defaultValue),
    };
    $$("[data-when]", this.form).forEach((part) => (part.hidden = !part.dataset.when.split(" ").some((name) => cases[name])));
    const zone = (!fields.timezone.closest("[hidden]") && fields.timezone.value.trim()) || "UTC";
    $("#from-hint").textContent = `In ${zone}.`;
    $("#until-hint").textContent = `In ${zone}. Then it pauses itself.`;
    const usualOverlap = (withCadence) => (withCadence ? "skip" : "queue");
    if (fields.overlapPolicy.value === usualOverlap(this.#hadCadence)) fields.overlapPolicy.value = usualOverlap(hasCadence);
    this.#hadCadence = hasCadence;
  }

  async preview() {
    const turn = ++this.#turn;
    if (!this.hasCadence) return;
    const answer = await this.ask(this.month.wanted).catch((error) => error);
    if (turn !== this.#turn) return;
    const isRefused = answer instanceof Error, isHere = isRefused && $(`[data-field="${answer.field}"]`, this.root);
    if (this.isRefused) clearErrors(this.root); // but not what Save was told about other fields
    this.isRefused = isRefused;
    if (answer.field !== "month") this.month.show(isRefused ? null : answer);
    if (isHere) showError(this.root, answer.field, inOwnWords(answer.message), { focus: false });
    if (isRefused) {
      return put($("#preview"), h("p", { class: "muted" }, isHere ? "The next fires appear when the cadence is valid." : sentence(inOwnWords(answer.message))));
    }
    const { description, fires, timezone, notes, clockChanges } = answer;
    const fire = (at) =>
      h("li", {}, time(at, "fire", timezone), time(at, "relative"), h("p", { class: "detail" }, inOwnZone(Date.parse(at), timezone, "day")));
    const { interval, jitter } = this.fields, isRestarted = this.timing === "interval" && !jitter.value.trim() && (!this.stored || interval.value !== interval.defaultValue);
    put(
      $("#preview"),
      h("h3", {}, description),
      h("p", { class: "muted" }, fires.length ? `Next fires, in ${viewerZone}${isRestarted ? ", if you save now" : ""}` : "It has no more fires."),
      h("ol", {}, fires.map(fire)),
      [...notes, ...clockChanges.map(({ note }) => note)].map((note) => h("p", { class: "notice skipped" }, sentence(inOwnWords(note)))),
    );
  }
}
