// The form of a var or a calendar: a name and one text.

import "../console.js";
import { saveOnSubmit } from "../definition-form.js";
import { $ } from "../dom.js";
import { Editor } from "../editor.js";
import { showRefusal } from "../fields.js";

const form = $("form"), area = $("textarea"), editor = area.name === "body" && new Editor(area);

function report(error) {
  const [, line, cause] = (editor && error.field !== "name" && error.message.match(/^[\w.-]+:(\d+): (.*)/s)) || [];
  return line ? editor.leadToFault(cause, Number(line)) : showRefusal(form, error);
}

saveOnSubmit(form, { read: () => ({ [area.name]: area.value }), report });

if (editor) {
  area.addEventListener("input", () => editor.showFault(null));
  $("#upload").addEventListener("change", async ({ target: { files: [file] } }) => {
    if (!file) return;
    editor.value = await file.text();
    editor.showFault(null);
  });
}
