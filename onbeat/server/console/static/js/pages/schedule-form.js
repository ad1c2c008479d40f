// The form for a new or an edited schedule. The API has the rules; this puts its refusals beside their fields.

import "../console.js";
import { Refusal, api, parseJson, send } from "../api.js";
import { BodyFields } from "../body-fields.js";
import { CadenceFields, inOwnWords } from "../cadence.js";
import { difference, differs } from "../changes.js";
import { askAboutConflict } from "../conflict.js";
import { $, $$ } from "../dom.js";
import { attempt, guardEdits, onEdit, readSettings, setTypingAside } from "../fields.js";
import { go } from "../live.js";

const form = $("#schedule-form"), fields = form.elements, button = $(".submit .primary");
const page = parseJson(form.dataset.page), typeAgain = setTypingAside(form);
let stored = page.schedule, edits = 0, savedEdits = 0;
const body = new BodyFields(form, stored, page.schemas), when = new CadenceFields(form, stored, preview);

const typed = (name) => fields[name].value.trim() || null;
const only = (request, isWanted) => Object.fromEntries(Object.entries(request).filter(([key]) => isWanted(key)));
/** However often it is sent, it makes one schedule, with the jitter that was previewed. */
const once = (path, request) => send("POST", `/api/v1${path}`, { body: request, headers: { "Idempotency-Key": page.key } });

const readForm = () => ({ name: typed("name"), ...body.readRun(), ...when.read(), ...readSettings($("#policies")) });

/** Only what was changed is sent, with what takes its meaning from that. The rest stays exactly as it is stored. */
function changesIn(request) {
  const isChanged = (key) => key in request && differs(request[key], initial[key]);
  const hasCadence = (settings) => page.timings.some((key) => settings[key]);
  const following = [
    ...(isChanged("kind") || isChanged("target") ? Object.keys(body.read()) : []),
    ...(isChanged("timezone") ? ["from", "until"] : []),
    ...(hasCadence(request) === hasCadence(initial) ? [] : ["overlapPolicy"]),
  ];
  return only(request, (key) => isChanged(key) || following.includes(key));
}

async function preview(month) {
  const request = only({ ...when.read(), expectBy: typed("expectBy") }, (key) => page.previewed.includes(key));
  return stored ? api("POST", `/schedules/${stored.id}/preview`, { ...changesIn(request), month }) : once("/preview", { ...request, month });
}

async function create(request) {
  const whole = { ...request, enabled: !fields.paused.checked };
  try {
    return await once("/schedules", whole);
  } catch (error) {
    if (error.code !== "key_reused") throw error;
    return api("PATCH", `/schedules/${page.idOfKey}`, whole); // an earlier try arrived, though its reply did not
  }
}

/** Calls `done` with the record, which may be after a question. */
async function update(changes, seen, done) {
  const path = `/schedules/${stored.id}`;
  try {
    return done(await api("PATCH", path, { ...changes, revision: seen.revision }));
  } catch (error) {
    if (error.code === "not_found" && !error.field) throw new Refusal("this schedule has been deleted, so nothing was saved");
    if (error.code !== "changed") throw error;
  }
  const current = await api("GET", path), label = (key) => $(`[data-field="${key}"] > :is(label, legend)`)?.textContent ?? key;
  if (!Object.keys(changes).some((key) => differs(changes[key], current[key]))) return done(current); // as after a lost reply
  const diff = page.settable.flatMap((key) => difference(label(key), seen[key], current[key]));
  const both = Object.keys(changes).filter((key) => differs(seen[key], current[key])).map((key) => `“${label(key)}”`);
  const outcome = both.length ? `Saving replaces its ${both.join(", ")} with yours, and keeps the rest.` : "You changed other fields, so saving keeps both edits.";
  askAboutConflict({
    title: "This schedule has changed",
    text: `It was edited like this after you opened it. ${outcome}`,
    diff,
    confirm: "Save my changes",
    act: () => update(changes, current, done).catch(report),
  });
}

/** Stays, as an edit of what was saved, if more has been typed since the request was read. */
function finish(saved, request, editsRead) {
  [stored, initial, savedEdits] = [saved, request, editsRead];
  if (edits === editsRead) return go(`/schedules/${saved.id}`);
  history.replaceState(null, "", `/schedules/${saved.id}/edit`);
  $$("[data-only-new]").forEach((part) => part.remove());
  button.textContent = "Save changes";
  $("#saved").hidden = false;
}

async function save() {
  const editsRead = edits;
  if (when.timing === "at") {
    const run = await once("/runs", { ...body.readRun(), timezone: when.read().timezone, at: typed("at") }).catch((error) => {
      throw error.code === "key_reused" ? new Refusal("an earlier try has made the run already; find it under Runs") : error;
    });
    savedEdits = editsRead;
    return go(`/runs/${run.id}`);
  }
  const request = readForm(), done = (saved) => finish(saved, request, editsRead);
  return stored ? update(changesIn(request), stored, done) : done(await create(request));
}

function report(error) {
  if (!(error instanceof Refusal)) throw error;
  body.report(error, inOwnWords);
}

let initial = stored && readForm();
const stopGuarding = guardEdits(() => edits !== savedEdits);

form.addEventListener("submit", (event) => {
  event.preventDefault();
  $("#saved").hidden = true;
  attempt(form, button, save, report);
});
onEdit(form, () => edits++);
$(".submit a").addEventListener("click", stopGuarding);
typeAgain();
when.preview();
button.disabled = false;
