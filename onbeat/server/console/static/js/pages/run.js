// A run's page: its approvals, graph, timeline, items, artifacts and log, kept current.

import "../console.js";
import { api, queryOf } from "../api.js";
import { Approvals } from "../approvals.js";
import { Artifacts } from "../artifacts.js";
import { complain } from "../dialog.js";
import { $, clipped, h, icon, oncePerFrame, put } from "../dom.js";
import { Gantt } from "../gantt.js";
import { Graph } from "../graph.js";
import { Items, itemsPath } from "../items.js";
import { refresh } from "../live.js";
import { LogPane } from "../log-pane.js";
import { addRunActions } from "../run-actions.js";
import { showDetail } from "../step-detail.js";
import { TONES, hashOf, itemTotals, labelOf, withLinks } from "../steps.js";

const LARGEST_OUTPUT = 100_000; // characters; a longer one comes as a note
const MOST_WAITS = 3;
const runId = $("#summary").dataset.run, path = `/runs/${runId}`;
const steps = new Map();
let run, chosen = { step: null, item: null }, chosenItem;
let loads = 0, reloadTimer, shownWaits;

const allSteps = () => [...steps.values()];
const isEnded = () => Boolean(run?.finishedAt);
const graph = new Graph($("#graph"), choose), gantt = new Gantt($("#gantt"), $("#span"), choose);
const items = new Items(path, chooseItem), artifacts = new Artifacts(path);
const approvals = new Approvals(path, () => Promise.all([load(), refresh()]));
const log = new LogPane(runId, {
  isEnded,
  onStep(change) {
    Object.assign(steps.get(change.id) ?? {}, change);
    redraw();
  },
  onEnd: () => isEnded() || Promise.all([load(), refresh()]),
});

const redraw = oncePerFrame(() => {
  graph.redraw();
  gantt.redraw();
  const counts = {};
  steps.forEach(({ status }) => (counts[status] = (counts[status] ?? 0) + 1));
  const present = Object.keys(TONES).filter((status) => counts[status]);
  put($("#tally"), present.map((status) => h("li", { class: TONES[status] }, icon(TONES[status]), h("b", {}, counts[status].toLocaleString()), status)));
  showDetail(steps.get(chosen.step), chosenItem);
  showWaits();
  $("#failed-step").hidden = steps.size < 2 || !nextFailure();
  $("#failed-step").textContent = steps.get(chosen.step)?.status === "failed" ? "Next failed step" : "Show what failed";
});

/** The step that failed the run comes first. */
function failures() {
  const failed = allSteps().filter(({ status, id }) => status === "failed" && id !== run.failedStep);
  return run.failedStep ? [steps.get(run.failedStep), ...failed] : failed;
}

function nextFailure() {
  const failed = failures().map(({ id }) => id), next = failed[(failed.indexOf(chosen.step) + 1) % failed.length];
  return next === chosen.step ? undefined : next;
}

/** An approval has a card of its own, and a step's first wait for a slot is soon over. */
function showWaits() {
  const waiting = allSteps().filter((step) => step.waitingFor && !step.finishedAt && !step.approval && !step.forEach && step.startedAt);
  const lines = waiting.slice(0, MOST_WAITS).map((step) => `${labelOf(step)} waits for ${clipped(step.waitingFor, 500)}`);
  if (waiting.length > MOST_WAITS) lines.push(`… and ${(waiting.length - MOST_WAITS).toLocaleString()} more`);
  if (run.waitingFor && !allSteps().some(({ approval }) => approval)) lines.unshift(`Waiting for ${run.waitingFor}.`);
  if (lines.join() === shownWaits) return;
  shownWaits = lines.join();
  $("#waiting").hidden = !lines.length;
  put($("#waiting span"), withLinks(lines.join("\n")));
}

function choose(id, position = null) {
  const step = steps.has(id) ? id : null, item = steps.get(id)?.forEach ? position : null;
  if (step !== chosen.step || item !== chosen.item) show({ step, item });
}

function chooseItem(step, item) {
  choose(step, item);
  $("#log-title").scrollIntoView({ block: "nearest" });
}

function show(choice) {
  chosen = choice;
  chosenItem = undefined;
  history.replaceState(null, "", location.pathname + hashOf(chosen));
  graph.choose(chosen.step);
  gantt.choose(chosen.step);
  $("#all-steps").hidden = chosen.step === null;
  $("#log-title").textContent = chosen.step === null ? "Log" : `${chosen.item === null ? "Step" : "Item"} and its log`;
  log.show(chosen);
  approvals.show(allSteps(), chosen.step);
  loadLists();
  redraw();
}

function chosenByAddress() {
  const [name, position] = location.hash.slice(1).split(":"), step = allSteps().find(({ id }) => encodeURIComponent(id) === name);
  const isItem = step?.forEach && /^\d+$/.test(position) && position < itemTotals(step).total;
  return { step: step?.id ?? null, item: isItem ? Number(position) : null };
}

/** With no step chosen, the items are those of the for_each that most needs a look. */
function loadLists() {
  const candidates = chosen.step === null ? [...failures(), ...allSteps().filter(({ status }) => status === "running"), ...allSteps()] : [steps.get(chosen.step)];
  const listed = candidates.find((step) => step.forEach && itemTotals(step).total);
  return Promise.all([items.show(listed, chosen.item), artifacts.show(chosen), chosen.item !== null && loadItem(chosen)]);
}

async function loadItem(choice) {
  const query = queryOf({ cursor: choice.item ? choice.item - 1 : null, limit: 1, valueLimit: LARGEST_OUTPUT });
  const page = await api("GET", `${itemsPath(path, choice.step)}?${query}`).catch(() => null);
  if (page && choice === chosen) [chosenItem] = page.items;
  redraw();
}

/** Events carry states; outputs, items and what a step waits for come with the whole record. */
async function load() {
  clearTimeout(reloadTimer);
  const turn = ++loads, began = performance.now(), isFirst = !run;
  const fresh = await api("GET", `${path}?valueLimit=${LARGEST_OUTPUT}`).catch((error) => (turn > 1 ? null : complain(error)));
  if (turn !== loads) return;
  if (fresh) {
    run = fresh;
    for (const step of run.steps) {
      const known = steps.get(step.id), isOvertaken = known?.finishedAt && !step.finishedAt && !run.finishedAt;
      if (!isOvertaken) steps.set(step.id, Object.assign(known ?? {}, step));
    }
    if (isFirst) begin();
    approvals.show(allSteps());
    redraw();
    if (!isFirst) await loadLists();
  }
  if (turn === loads && !isEnded()) reloadLater(Math.max(2000, 15 * (performance.now() - began)));
}

function reloadLater(ms) {
  reloadTimer = setTimeout(() => (document.hidden ? reloadLater(ms) : load()), ms);
}

function begin() {
  const all = allSteps(), notable = failures()[0] ?? all.find(({ status }) => status === "running");
  const found = new URLSearchParams(location.search); // by a search of all logs
  graph.show(all, { shrink: true });
  gantt.show(all);
  [graph, gantt].forEach((view) => view.reveal(notable?.id));
  show(chosenByAddress());
  if (found.has("chunk")) log.showLine(found.get("chunk"), found.get("line") ?? "");
  $("#failed-step").addEventListener("click", () => choose(nextFailure()));
  $("#all-steps").addEventListener("click", () => choose(null));
  addEventListener("hashchange", () => steps.has(chosenByAddress().step) && show(chosenByAddress()));
  setInterval(() => isEnded() || redraw(), 1000);
}

addRunActions(allSteps, () => chosen.step);
load();
