// Saving the form of a handler, a calendar or a var, without undoing an edit that its author has not seen.

import { Refusal, api, definitionPath } from "./api.js";
import { difference } from "./changes.js";
import { askAboutConflict } from "./conflict.js";
import { $ } from "./dom.js";
import { attempt, guardEdits, onEdit } from "./fields.js";
import { go } from "./live.js";

/** `read()` gives the request, `report` shows a refusal, and `asRequest` spells a record as a request. */
export function saveOnSubmit(form, { read, report, asRequest = (record) => record }) {
  const { subject, name: storedName, updatedAt } = form.dataset, button = $(".submit button", form);
  let isTouched = false;
  const stopGuarding = guardEdits(() => isTouched);

  async function save(name, request, seen) {
    const path = definitionPath(subject, name);
    try {
      await api("PUT", `${path}?${new URLSearchParams({ ifUpdatedAt: seen })}`, request);
    } catch (error) {
      if (!["changed", "deleted"].includes(error.code)) throw error;
      const stored = error.code === "changed" && (await api("GET", path));
      const diff = stored ? Object.keys(request).flatMap((key) => difference(key, asRequest(stored)[key], request[key])) : [];
      if (stored && !diff.length) return leave(path); // as after a lost reply
      return askAboutConflict({
        title: `${name} was ${error.code} in the meantime`,
        text: stored ? "Saving replaces what is stored now (−) with what you have here (+)." : "Saving brings it back.",
        diff,
        confirm: stored ? "Save mine" : "Create it again",
        act: () => save(name, request, stored.updatedAt ?? "never"),
      });
    }
    leave(path);
  }

  function leave(path) {
    stopGuarding();
    go(subject === "var" ? "/vars" : path);
  }

  async function submit() {
    const name = storedName || form.elements.name.value.trim();
    // These would make the request's address another one.
    if (/^\.*$|\//.test(name)) throw new Refusal("write a name of letters, digits, dots, dashes and underscores", { field: "name" });
    const request = read();
    form.inert = true; // what is typed now would not be saved
    await save(name, request, updatedAt).finally(() => (form.inert = false));
  }

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(form, button, submit, report);
  });
  onEdit(form, () => (isTouched = true));
  $(".submit a", form).addEventListener("click", stopGuarding);
  button.disabled = false;
}
