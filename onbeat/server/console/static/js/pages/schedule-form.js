// The form for a new or an edited schedule. The API has the rules; this puts its refusals beside their fields.

import "../console.js";
import { Refusal, api, parseJson, workflowPath } from "../api.js";
import { CadenceFields } from "../cadence.js";
import { $, $$, debounced } from "../dom.js";
import { Editor } from "../editor.js";
import { clearErrors, guardEdits, readNumber, readSettings, showError } from "../fields.js";
import { go } from "../live.js";
import { SchemaForm } from "../schema-form.js";

const STARTERS = {
  script: { file: "job.sh", text: '#!/bin/sh\necho "Due at $ONBEAT_SCHEDULED_AT"\n' },
  pipeline: { file: "pipeline.yaml", text: "steps:\n  - id: greet\n    run: echo hello\n  - run: echo done\n" },
};
const WORKFLOW_KINDS = ["graph", "broadcast-static", "broadcast-dynamic"];

const form = $("#schedule-form"), fields = form.elements;
const { schedule, schemas } = parseJson(form.dataset.page);
const editor = new Editor(fields.body), cadence = $(".when", form) && new CadenceFields(form, schedule);
const config = new SchemaForm($("#config"), "config", "Config", "Values may hold ${{ expressions }}.");
const input = new SchemaForm($("#input"), "input", "Input", "A JSON object, given to every run.");
const env = new SchemaForm($("#env"), "env", "Environment variables", 'A JSON object, such as {"REGION": "eu"}.');
const drafts = { [schedule?.kind]: schedule?.body };
let textKind = null, inputSchema, isTouched = false;

const kind = () => fields.kind.value;
const typed = (name) => fields[name].value.trim() || null;

function readBody() {
  if (WORKFLOW_KINDS.includes(kind())) {
    if (!typed("workflow")) throw new Refusal("choose a workflow", { field: "workflow" });
    return { target: typed("workflow"), version: readNumber(fields.version) };
  }
  const file = () => ({ target: typed("filename") ?? STARTERS[kind()].file, body: editor.value });
  if (kind() === "pipeline") return file();
  const options = { env: env.read(), cwd: typed("cwd"), python: typed("python"), timeout: typed("timeout"), retries: readNumber(fields.retries) };
  if (kind() === "script") return { ...file(), ...options };
  if (kind() === "node") return { target: typed("node"), config: config.read(), ...options };
  if (!typed("signal")) throw new Refusal("there is no signal to choose", { field: "signal" });
  return { target: typed("signal"), ...options };
}

/** A stored tag may hold a comma, and stays whole. */
function readTags() {
  const whole = (schedule?.tags ?? []).filter((tag) => tag.includes(",") && fields.tags.value.includes(tag));
  const rest = whole.reduce((text, tag) => text.replace(tag, ""), fields.tags.value);
  return [...whole, ...rest.split(",").map((tag) => tag.trim()).filter(Boolean)];
}

const readForm = () => ({
  name: typed("name"),
  tags: readTags(),
  kind: kind(),
  ...readBody(),
  input: input.read(),
  requires: typed("requires"),
  priority: typed("priority"),
  ...cadence?.read(),
  ...readSettings($("#policies")),
});

/** Only what was changed is sent, so the rest stays exactly as it is stored: the folder, too. */
function changesIn(request) {
  const isChanged = (key) => JSON.stringify(request[key]) !== JSON.stringify(initial[key]);
  const isRetargeted = isChanged("kind") || isChanged("target"), body = ["kind", ...Object.keys(readBody())];
  return Object.fromEntries(Object.entries(request).filter(([key]) => isChanged(key) || (isRetargeted && body.includes(key))));
}

function report({ message, field }) {
  const file = kind() in STARTERS && `${typed("filename") ?? STARTERS[kind()].file}:`;
  if (file && message.startsWith(file)) {
    const [, line, cause] = message.slice(file.length).match(/^(?:(\d+):)? (.*)/s);
    editor.showFault(cause, Number(line) || null);
    editor.goTo(Number(line) || 1);
    return editor.area.closest(".editor").scrollIntoView({ block: "center" });
  }
  showError(form, controlFor(field), message);
}

/** The form has a control for `target` under each kind of body. */
function controlFor(field) {
  if (field !== "target") return field;
  return { script: "filename", pipeline: "filename", node: "node", signal: "signal" }[kind()] ?? "workflow";
}

async function submit(event) {
  event.preventDefault();
  const button = $(".submit button");
  clearErrors(form);
  button.disabled = true;
  try {
    const request = readForm();
    await cadence?.check();
    const saved = schedule
      ? await api("PATCH", `/schedules/${schedule.id}`, changesIn(request))
      : await api("POST", "/schedules", { ...request, enabled: !fields.paused.checked });
    stopGuarding();
    go(`/schedules/${saved.id}`);
  } catch (error) {
    button.disabled = false;
    if (!(error instanceof Refusal)) throw error;
    report(error);
  }
}

/** Gives the input the fields of whatever is to run, keeping what has been typed. */
async function fitInput() {
  const reference = () => WORKFLOW_KINDS.includes(kind()) && typed("workflow") && [typed("workflow"), typed("version")].filter(Boolean).join("@");
  const asked = reference(), workflow = asked && (await api("GET", workflowPath(asked)).catch(() => null));
  const schema = (kind() === "signal" ? schemas[typed("signal")] : workflow?.inputSchema) ?? null;
  if (asked !== reference() || JSON.stringify(schema) === JSON.stringify(inputSchema)) return;
  try {
    input.show(schema, input.read());
    inputSchema = schema;
  } catch {
    // What is typed there is not JSON yet, and must not be lost.
  }
}

function showKind() {
  $$("[data-kinds]").forEach((part) => (part.hidden = !part.dataset.kinds.split(" ").includes(kind())));
  if (kind() in STARTERS) {
    if (textKind) drafts[textKind] = editor.value;
    if (textKind && textKind !== kind()) fields.filename.value = kind() === schedule?.kind ? schedule.target : "";
    textKind = kind();
    editor.isYaml = kind() === "pipeline";
    editor.value = drafts[kind()] ?? STARTERS[kind()].text;
    editor.showFault(null);
    fields.filename.placeholder = STARTERS[kind()].file;
    $("#filename-hint").hidden = editor.isYaml;
  }
  fitInput();
}

const showConfig = () => config.show(schemas[typed("node")], (typed("node") === schedule?.target && schedule.config) || {});

input.show(null, schedule?.input);
env.show(null, schedule?.env ?? {});
showConfig();
showKind();
const initial = schedule && readForm(), stopGuarding = guardEdits(() => isTouched);

form.addEventListener("submit", submit);
form.addEventListener("input", ({ target }) => {
  isTouched = true;
  clearErrors(target.closest("[data-field]") ?? $(".submit"));
  if (target === editor.area) editor.showFault(null);
});
$(".submit a").addEventListener("click", stopGuarding);
$(".kinds").addEventListener("change", showKind);
fields.node.addEventListener("change", showConfig);
[fields.workflow, fields.version, fields.signal].forEach((field) => field.addEventListener("input", debounced(fitInput, 200)));
