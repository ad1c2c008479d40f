// Form fields, and errors beside them.

import { Refusal } from "./api.js";
import { differs } from "./changes.js";
import { $, $$, h, icon, sentence } from "./dom.js";

export function field(name, label, control, { hint, wide } = {}) {
  const id = (control.matches("input, select, textarea") ? control : $("textarea", control)).id ||= name;
  return h(
    "div",
    { class: wide ? "field wide" : "field", "data-field": name },
    h("label", { for: id }, label),
    control,
    hint && h("p", { class: "hint" }, hint),
  );
}

export function clearErrors(root) {
  $$(".error", root).forEach((error) => error.remove());
  for (const control of $$("[aria-invalid]", root)) {
    control.removeAttribute("aria-invalid");
    control.removeAttribute("aria-errormessage");
  }
}

/** Beside the field that `name` names, or else the nearest one that holds it: `input.a.b`, `input.a`, `input`, `form`. */
export function showError(root, name, message, { focus = true, add = false } = {}) {
  const holds = ({ dataset: { field } }) => /^[.[]/.test(name?.startsWith(field) && name.slice(field.length));
  const places = $$("[data-field]", root).filter((place) => !place.closest("[hidden]"));
  const named = (field) => places.findLast(({ dataset }) => dataset.field === field);
  const place = named(name) ?? places.findLast(holds) ?? named("form") ?? places[0];
  const error = h("p", { class: "error", role: "alert", id: `${place.dataset.field}-error` }, icon("warning"), sentence(message));
  const control = place.matches(".field") ? $("input, select, textarea", place) : null;
  if (!add) $(":scope > .error", place)?.remove();
  place.insertBefore(error, $(":scope > .hint", place));
  place.closest("details")?.setAttribute("open", "");
  control?.setAttribute("aria-invalid", "true");
  control?.setAttribute("aria-errormessage", error.id);
  if (!focus) return;
  control?.focus({ preventScroll: true });
  error.scrollIntoView({ block: "center" });
}

/** Every cause of a refusal beside its own field, with the focus on the first of them. */
export function showRefusal(root, { field, message, causes }) {
  if (!Object.hasOwn(causes ?? {}, field)) return showError(root, field, message);
  clearErrors(root);
  for (const [name, cause] of Object.entries(causes)) showError(root, name, cause, { focus: false, add: true });
  $("[aria-invalid]", root)?.focus({ preventScroll: true });
  $(".error", root).scrollIntoView({ block: "center" });
}

/** Does what a form's `button` is for, one press at a time. A refusal goes to `report`. */
export async function attempt(form, button, work, report = (error) => showRefusal(form, error)) {
  clearErrors(form);
  button.disabled = true;
  try {
    await work();
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    report(error);
  } finally {
    button.disabled = false;
  }
}

/** Typing in a field takes its error away. */
export function onEdit(form, notice) {
  form.addEventListener("input", ({ target }) => {
    notice();
    clearErrors(target.closest("[data-field]") ?? $(".submit", form));
  });
}

/** A control's whole number, or its seconds as milliseconds. Null if it is empty. */
export function readNumber({ name, value }, { isSeconds = false } = {}) {
  const typed = value.trim();
  if (!typed) return null;
  if ((isSeconds ? /^\d*\.?\d+$/ : /^\d+$/).test(typed)) return Math.round(typed * (isSeconds ? 1000 : 1));
  throw new Refusal(`write a ${isSeconds ? "" : "whole "}number, such as 3`, { field: name });
}

/** The schedule's settings under `root`, as fields of a request. One that is empty or hidden is null. */
export function readSettings(root) {
  function read(place) {
    const control = $("input, select", place), { takes } = place.dataset;
    if (place.closest("[hidden]")) return null;
    if ("repeatable" in place.dataset && control.value.includes(";")) return control.value.split(";").filter((part) => part.trim());
    return ["count", "duration"].includes(takes) ? readNumber(control, { isSeconds: takes === "duration" }) : control.value.trim() || null;
  }
  return Object.fromEntries($$("[data-setting]", root).map((place) => [place.dataset.setting, read(place)]));
}

/** Takes out what was typed before the script loaded, so that the form reads as stored. Its result puts that back. */
export function setTypingAside(form) {
  const state = (control) => (["radio", "checkbox"].includes(control.type) ? { checked: control.checked } : { value: control.value });
  const focused = document.activeElement, { selectionStart, selectionEnd } = focused;
  const before = $$("input, select, textarea", form).map((control) => [control, state(control)]);
  form.reset();
  const changed = before.filter(([control, was]) => differs(was, state(control)));
  return () => {
    for (const [control, was] of changed.filter(([{ type }, was]) => type !== "radio" || was.checked)) {
      Object.assign(control, was).dispatchEvent(new Event("input", { bubbles: true }));
    }
    focused.focus({ preventScroll: true });
    if (selectionStart != null) focused.setSelectionRange(selectionStart, selectionEnd);
  };
}

/** Asks before the page is left while `isDirty()`. Returns a function that stops asking. */
export function guardEdits(isDirty) {
  const ask = (event) => isDirty() && event.preventDefault();
  addEventListener("beforeunload", ask);
  return () => removeEventListener("beforeunload", ask);
}
