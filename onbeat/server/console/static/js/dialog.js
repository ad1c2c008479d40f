// Questions and short messages on top of the page.

import { Refusal } from "./api.js";
import { $, h, icon, sentence } from "./dom.js";
import { attempt } from "./fields.js";

/** `act` runs on confirmation. If it is refused, the dialog stays and says why. */
export function ask({ title, content, confirm, danger = false, decline = "Cancel", act }) {
  const button = h("button", { class: `button ${danger ? "destroy" : "primary"}` }, confirm);
  const form = h(
    "form",
    { novalidate: true, submit },
    h("h2", { id: "dialog-title" }, title),
    typeof content === "string" ? h("p", {}, content) : content,
    h("div", { "data-field": "form" }),
    h("footer", {}, h("button", { class: "button", type: "button", click: () => dialog.close() }, decline), button),
  );
  const dialog = h("dialog", { "aria-labelledby": "dialog-title", close }, form);
  const opener = document.activeElement;

  function close() {
    dialog.remove();
    // The browser returns the focus to the opener, unless a refresh has replaced it.
    if (!opener.isConnected) (document.getElementById(opener.id) ?? $("main")).focus({ preventScroll: true });
  }

  function submit(event) {
    event.preventDefault();
    attempt(form, button, async () => {
      await act();
      dialog.close();
    });
  }

  document.body.append(dialog);
  dialog.showModal();
  $("input, select, textarea", form)?.focus();
}

/** Tell of a refusal that belongs to no field. */
export function complain(error) {
  if (!(error instanceof Refusal)) throw error;
  $(".toast")?.remove();
  const dismiss = h("button", { class: "link", click: () => toast.remove() }, "Dismiss");
  const toast = h("p", { class: "toast notice bad", role: "alert" }, icon("warning"), h("span", {}, sentence(error.message)), dismiss);
  document.body.append(toast);
}
