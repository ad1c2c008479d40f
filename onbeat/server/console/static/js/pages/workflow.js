// The canvas: a workflow's graph beside its text, checked and redrawn as one types.

import "../console.js";
import { openRun, publishOrAsk } from "../actions.js";
import { Refusal, api, parseJson, workflowPath } from "../api.js";
import { ask, complain } from "../dialog.js";
import { $, debounced, h } from "../dom.js";
import { Editor } from "../editor.js";
import { clearErrors, guardEdits, showError } from "../fields.js";
import { Graph } from "../graph.js";
import { go } from "../live.js";
import { SchemaForm } from "../schema-form.js";
import { lineOfStep, newStep } from "../yaml-steps.js";

const STARTER = `description: Two steps side by side, then a third
nodes:
  build:
    run: echo building
  test:
    run: echo testing
  ship:
    needs: [build, test]
    run: echo shipping
`;

const { shown } = parseJson($("#workflow").dataset.page);
const editor = new Editor($("#body")), graph = new Graph($("#graph"), choose);
editor.value = shown?.body ?? STARTER;
const original = editor.value; // as the textarea holds it, which has no carriage returns
const isEdited = () => editor.value !== original, stopGuarding = guardEdits(isEdited);
let steps = [], chosen = null, turn = 0;

function choose(id) {
  chosen = id;
  graph.choose(id);
  const line = id !== null && lineOfStep(editor.value, steps, id);
  if (line) editor.reveal(line);
}

function judge({ valid, steps: found, message, line }) {
  if (valid && JSON.stringify(found) !== JSON.stringify(steps)) {
    graph.show((steps = found));
    graph.choose(chosen);
  }
  $("#graph").classList.toggle("stale", !valid);
  editor.showFault(message, line);
  const size = `${steps.length.toLocaleString()} step${steps.length === 1 ? "" : "s"}`;
  $("#verdict").textContent = valid ? `Valid, ${size}${isEdited() ? ", not saved" : ""}` : "Not valid";
  if (!$("#save")) return;
  $("#save").disabled = !valid || (shown && !isEdited());
  $("#publish").disabled = !valid || (shown?.published && !isEdited());
}

async function validate() {
  const mine = ++turn;
  const verdict = await api("POST", "/validate", { body: editor.value }).catch(({ message }) => ({ message }));
  if (mine === turn) judge(verdict);
}

async function newName() {
  const name = $("#name").value.trim();
  if (!name) throw new Refusal("give the workflow a name", { field: "name" });
  const refusal = await api("GET", `${workflowPath(name)}/versions`).then(() => null, (error) => error);
  if (refusal?.code === "not_found" && /^[^./@][^/@]*$/.test(name)) return name;
  const message = refusal?.code === "not_found" ? "use letters, digits, '_', '.' and '-'" : refusal?.message;
  throw new Refusal(message ?? `there is already a workflow ${name}; choose another name`, { field: "name" });
}

async function store(publish, force) {
  const path = workflowPath(shown?.name ?? (await newName()));
  const stored = shown && !isEdited()
    ? await api("POST", `${path}/publish`, { version: shown.version, force })
    : await api("PUT", path, { body: editor.value, folder: shown?.folder, publish, force });
  stopGuarding();
  go(`${path}?version=${stored.version}`);
}

function report(error) {
  clearErrors(document);
  if (error.field === "name") showError(document, error.field, error.message);
  else complain(error);
}

function addStep() {
  const after = steps.some(({ id }) => id === chosen) ? chosen : null, added = newStep(editor.value, steps, after);
  if (!added) return complain(new Refusal("steps can be added here only under a `nodes:` or `steps:` line of its own"));
  editor.insert(added.position, added.text);
  chosen = added.id;
  editor.reveal(editor.value.slice(0, added.position).split("\n").length + 1);
}

function run() {
  const input = new SchemaForm(h("div"), "input", "Input", "A JSON object, which steps see as their input.");
  input.show(shown.inputSchema);
  ask({
    title: `Run ${shown.name}, version ${shown.version}`,
    content: [isEdited() && h("p", { class: "notice skipped" }, "Your edits are not saved, so they are not part of this run."), input.root],
    confirm: "Start the run",
    async act() {
      const started = await api("POST", "/runs", { kind: "graph", target: shown.name, version: shown.version, input: input.read() });
      openRun(started);
    },
  });
}

editor.area.addEventListener("input", debounced(validate, 300));
$("#save")?.addEventListener("click", () => store(false, false).catch(report));
$("#publish")?.addEventListener("click", () => publishOrAsk((force) => store(true, force)).catch(report));
$("#add-step")?.addEventListener("click", addStep);
$("#run")?.addEventListener("click", run);
if (shown) judge({ valid: true, steps: shown.steps });
else validate();
