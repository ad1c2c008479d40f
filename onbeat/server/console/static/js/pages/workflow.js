// The canvas: a workflow's graph beside its text, checked and redrawn as one types.

import "../console.js";
import { openRun, publishOrAsk } from "../actions.js";
import { Refusal, api, parseJson, workflowPath } from "../api.js";
import { askAboutConflict } from "../conflict.js";
import { ask, complain } from "../dialog.js";
import { $, $$, debounced, h } from "../dom.js";
import { Editor } from "../editor.js";
import { clearErrors, guardEdits, showError } from "../fields.js";
import { Graph, marksOf } from "../graph.js";
import { refresh } from "../live.js";
import { SchemaForm } from "../schema-form.js";
import { lineOfStep, newStep } from "../yaml-steps.js";

const editor = new Editor($("#body")), graph = new Graph($("#graph"), choose);
// The stored version that the text began as, and which version was the latest then.
let { shown, latest } = parseJson($("#canvas").dataset.page), original = editor.area.defaultValue;
let steps = [], chosen = null, verdict = "Valid", isSaving = false;

const isEdited = () => editor.value !== original, isStored = () => Boolean(shown) && !isEdited();
const isPinned = () => Boolean(new URLSearchParams(location.search).get("version"));

function choose(id) {
  chosen = id;
  graph.choose(id);
  const line = id !== null && lineOfStep(editor.value, steps, id);
  if (line) editor.reveal(line);
}

function draw(found) {
  if (!found.some(({ id }) => id === chosen)) chosen = null;
  if (JSON.stringify(found) === JSON.stringify(steps)) return;
  graph.show((steps = found));
  graph.choose(chosen);
  const marks = new Set(steps.flatMap(marksOf).map(([shape]) => shape));
  $$("[data-mark]").forEach((entry) => (entry.hidden = !marks.has(entry.dataset.mark)));
}

function showState() {
  const size = `${steps.length.toLocaleString()} step${steps.length === 1 ? "" : "s"}`;
  $("#verdict").textContent = isSaving ? "Saving…" : verdict === "Valid" ? `Valid, ${size}${isEdited() ? ", not saved" : ""}` : verdict;
  $("#graph").classList.toggle("stale", verdict !== "Valid");
  if (!$("#save")) return;
  const isHeld = isSaving || verdict === "Not valid";
  $("#save").disabled = isHeld || isStored();
  $("#publish").disabled = isHeld || (isStored() && shown.published);
}

async function validate() {
  const body = editor.value;
  const answer = isStored() ? { valid: true, steps: shown.steps } : await api("POST", "/validate", { body }).catch((error) => error);
  if (body !== editor.value) return;
  const isJudged = !(answer instanceof Refusal) || ["invalid", "too_large"].includes(answer.code);
  verdict = answer.valid ? "Valid" : isJudged ? "Not valid" : "Not checked yet";
  if (answer.valid) draw(answer.steps);
  editor.showFault(isJudged && answer.message, answer.line);
  showState();
}

/** An address without a version follows the latest, so an edit stays at the version that it began from. */
function keepToVersion() {
  if (shown && isEdited() && !isPinned()) history.replaceState(null, "", `?version=${shown.version}`);
}

/** Takes over what others have stored or published, unless that would replace an edit. */
async function follow() {
  if (verdict === "Not checked yet") validate();
  if (!shown || isSaving) return;
  const served = JSON.parse($("#workflow").dataset.version), before = shown;
  if (served.version === shown.version) {
    shown.published = served.published;
    return showState();
  }
  const found = await api("GET", workflowPath(`${shown.name}@${served.version}`)).catch(() => null);
  if (!found || shown !== before || isEdited() || isPinned()) return;
  [shown, latest, editor.value] = [found, found.version, found.body];
  original = editor.value;
  validate();
}

function newName() {
  const name = $("#name").value.trim();
  if (/^[^./@][^/@]*$/.test(name)) return name; // others would not reach the API as a name
  throw new Refusal(name ? "use letters, digits, '_', '.' and '-'" : "give the workflow a name", { field: "name" });
}

/** The page stays, so whatever is typed in the meantime is kept as the next edit. */
async function store(request) {
  const path = workflowPath(shown?.name ?? newName()), body = editor.value, isNew = !isStored();
  isSaving = true;
  showState();
  try {
    shown = isNew
      ? await api("PUT", path, { body, ifLatest: latest, basedOn: shown?.version, ...request })
      : await api("POST", `${path}/publish`, { version: shown.version, force: request.force });
    original = body;
    if (isNew) {
      latest = shown.version;
      history.replaceState(null, "", path);
      document.title = `${shown.name} · onbeat`;
      keepToVersion();
    }
    await refresh();
  } finally {
    isSaving = false;
    showState();
  }
  validate();
}

/** Asks before it undoes someone else's change, and before it breaks a user of the workflow. */
const save = (request) => publishOrAsk((force) => store({ ...request, force }).catch((error) => askAboutChange(error, request)));

async function askAboutChange(error, { publish }) {
  if (!shown || error.field || !["changed", "deleted"].includes(error.code)) throw error;
  if (error.code === "deleted") {
    return askAboutConflict({
      title: `${shown.name} was deleted`,
      text: `That happened while you were editing. You can create it again from your text${shown.hasFiles ? ", but without the files that were applied with it" : ""}. Its schedules stay paused.`,
      confirm: "Create it again",
      act: () => save({ publish, ifLatest: 0, basedOn: null, folder: shown.folder }),
    });
  }
  const { new: theirs, diff } = await api("GET", `${workflowPath(shown.name)}/diff?old=${latest}`);
  const stored = await api("GET", workflowPath(`${shown.name}@${theirs}`));
  if (stored.body === editor.value) {
    // No conflict: it may be an earlier try, whose reply was lost.
    [shown, latest, original] = [stored, theirs, stored.body];
    history.replaceState(null, "", workflowPath(shown.name));
    return publish && !stored.published ? save({ publish }) : refresh().then(validate);
  }
  const outcome = diff ? "Yours would become the next version, without these changes of theirs." : "Its text is as before.";
  askAboutConflict({
    title: `${shown.name} has changed`,
    text: `While you were editing, ${stored.createdBy} stored version ${theirs}. ${outcome}`,
    diff: diff.split("\n").slice(2), // after the two file names
    confirm: publish ? "Publish mine anyway" : "Save mine anyway",
    act: () => save({ publish, ifLatest: theirs, basedOn: shown.version === latest ? theirs : shown.version }),
  });
}

function saveOrComplain(publish) {
  clearErrors(document);
  save({ publish }).catch((error) => (error.field === "name" && !shown ? showError(document, "name", error.message) : complain(error)));
}

function addStep() {
  const added = newStep(editor.value, steps, chosen);
  if (!added) return complain(new Refusal("steps can be added here only under a `nodes:` or `steps:` line of its own"));
  editor.insert(added.position, added.text);
  chosen = added.id;
  editor.reveal(editor.value.slice(0, added.position).split("\n").length + 1);
}

function run() {
  const { name, version, inputSchema } = shown;
  const input = new SchemaForm(h("div"), "input", "Input", "A JSON object, which steps see as their input.");
  input.show(inputSchema);
  ask({
    title: `Run ${name}, version ${version}`,
    content: [isEdited() && h("p", { class: "notice skipped" }, "Your edits are not saved, so they are not part of this run."), input.root],
    confirm: "Start the run",
    act: () => api("POST", "/runs", { kind: "graph", target: name, version, input: input.read() }).then(openRun),
  });
}

editor.area.addEventListener("input", keepToVersion);
editor.area.addEventListener("input", debounced(validate, 300));
$("#save")?.addEventListener("click", () => saveOrComplain(false));
$("#publish")?.addEventListener("click", () => saveOrComplain(true));
$("#add-step")?.addEventListener("click", addStep);
$(".heading .actions").addEventListener("click", ({ target }) => target.closest("#run") && run());
addEventListener("refreshed", follow);
guardEdits(isEdited);
if (shown) draw(shown.steps);
keepToVersion();
validate();
