// The form for a new or an edited schedule. The API has the rules; this puts its refusals beside their fields.

import "../console.js";
import { Refusal, api, parseJson, workflowPath } from "../api.js";
import { CadenceFields } from "../cadence.js";
import { $, $$, debounced } from "../dom.js";
import { Editor } from "../editor.js";
import { clearErrors, guardEdits, inputPath, showError } from "../fields.js";
import { go } from "../live.js";
import { SchemaForm } from "../schema-form.js";

const STARTERS = {
  script: { file: "job.sh", text: '#!/bin/sh\necho "Due at $ONBEAT_SCHEDULED_AT"\n' },
  pipeline: { file: "pipeline.yaml", text: "steps:\n  - id: greet\n    run: echo hello\n  - run: echo done\n" },
};
const WORKFLOW_KINDS = ["graph", "broadcast-static", "broadcast-dynamic"];
// The API names no field, so its words tell which one a refusal is about. The first match counts.
const SUBJECTS = [
  [/^the name |valid schedule name|like a schedule id/, "name"],
  [/valid tag|^tags that|\d tags;/, "tags"],
  [/valid capability/, "requires"],
  [/valid file name/, "filename"],
  [/misfire ?grace/i, "grace"],
  [/failures to pause|pauseAfter/, "pauseAfterFailures"],
  [/has no version|`version`/, "version"],
  [/^`?retries\b/, "retries"],
  [/^`?env\b|valid variable name/, "env"],
  [/^`?cwd\b/, "cwd"],
  [/^`?python\b/, "python"],
];

const form = $("#schedule-form"), fields = form.elements;
const { schedule, schemas } = parseJson(form.dataset.page);
const editor = new Editor(fields.body), cadence = new CadenceFields(form, schedule);
const config = new SchemaForm($("#config"), "config", "Config", "Values may hold ${{ expressions }}.");
const input = new SchemaForm($("#input"), "input", "Input", "A JSON object, given to every run.");
const env = new SchemaForm($("#env"), "env", "Environment variables", 'A JSON object, such as {"REGION": "eu"}.');
const drafts = { [schedule?.kind]: schedule?.body };
let textKind = null, inputSchema, isTouched = false;

const kind = () => fields.kind.value;
const typed = (name) => fields[name].value.trim() || null;

function number(name, factor = 1) {
  if (typed(name) === null) return null;
  const pattern = factor === 1 ? /^\d+$/ : /^\d*\.?\d+$/;
  if (pattern.test(typed(name))) return Math.round(typed(name) * factor);
  throw new Refusal(`write a ${factor === 1 ? "whole " : ""}number, such as 3`, { field: name });
}

function readBody() {
  if (WORKFLOW_KINDS.includes(kind())) {
    if (!typed("workflow")) throw new Refusal("choose a workflow", { field: "workflow" });
    return { target: typed("workflow"), version: number("version") };
  }
  const file = () => ({ target: typed("filename") ?? STARTERS[kind()].file, body: editor.value });
  if (kind() === "pipeline") return file();
  const options = { env: env.read(), cwd: typed("cwd"), python: typed("python"), timeout: typed("timeout"), retries: number("retries") };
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
  ...cadence.read(),
  overlapPolicy: typed("overlapPolicy"),
  overlapScope: typed("overlapScope"),
  misfirePolicy: typed("misfirePolicy"),
  misfireGraceMs: number("grace", 1000),
  pauseAfterFailures: number("pauseAfterFailures"),
});

/** Only what was changed is sent, so the rest stays exactly as it is stored: the folder, too. */
function changesIn(request) {
  const isChanged = (key) => JSON.stringify(request[key]) !== JSON.stringify(initial[key]);
  const isRetargeted = isChanged("kind") || isChanged("target"), body = ["kind", ...Object.keys(readBody())];
  return Object.fromEntries(Object.entries(request).filter(([key]) => isChanged(key) || (isRetargeted && body.includes(key))));
}

function report({ message, field }) {
  if (field && $(`[data-field="${CSS.escape(field)}"]`)) return showError(form, field, message);
  const file = kind() in STARTERS && `${typed("filename") ?? STARTERS[kind()].file}:`;
  if (file && message.startsWith(file)) {
    const [, line, cause] = message.slice(file.length).match(/^(?:(\d+):)? (.*)/s);
    editor.showFault(cause, Number(line) || null);
    editor.goTo(Number(line) || 1);
    return editor.area.closest(".editor").scrollIntoView({ block: "center" });
  }
  showError(form, subjectOf(message), message.replace(/^bad config: /, ""));
}

function subjectOf(message) {
  if (message.startsWith("input")) return inputPath(message);
  if (typed("timeout") && message.includes(`'${typed("timeout")}' is not a duration`)) return "timeout";
  const [, key] = message.split(`bad config: ${typed("node")}.`);
  if (key) return `config.${key.match(/^\w*/)[0]}`;
  const named = SUBJECTS.find(([words]) => words.test(message))?.[1];
  const isAboutServer = /signed out|not answer|cannot use the database|needs a key|no schedule/.test(message);
  const body = { script: "body", pipeline: "body", node: "config", signal: "signal" }[kind()] ?? "workflow";
  return named ?? (isAboutServer ? "form" : body);
}

async function submit(event) {
  event.preventDefault();
  const button = $(".submit button");
  clearErrors(form);
  button.disabled = true;
  try {
    const request = readForm();
    await cadence.check();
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
