// A run's page: its graph, timeline and log, kept current by one stream of events.

import "../console.js";
import { api } from "../api.js";
import { complain } from "../dialog.js";
import { $, clipped, h, icon, oncePerFrame, put } from "../dom.js";
import { Gantt } from "../gantt.js";
import { Graph } from "../graph.js";
import { refresh } from "../live.js";
import { CHARACTERS_TO_FETCH, Log } from "../log.js";
import { TONES, labelOf, statusBadge, tookOf } from "../steps.js";
import { time } from "../times.js";

const LARGEST_OUTPUT = 100_000; // characters; a longer one comes as a note
const path = `/runs/${$("#summary").dataset.run}`;
const graph = new Graph($("#graph"), choose), gantt = new Gantt($("#gantt"), $("#span"), choose), log = new Log($("#log"));
const steps = new Map();
let chosen = null, shownStep;
let hasBegun = false, isEnded = false, loads = 0, reloadTimer;
let stream, cursor, isStreamDone = false, reconnectTimer;

const redraw = oncePerFrame(() => {
  graph.redraw();
  gantt.redraw();
  const counts = {};
  steps.forEach(({ status }) => (counts[status] = (counts[status] ?? 0) + 1));
  const present = Object.keys(TONES).filter((status) => counts[status]);
  put($("#tally"), present.map((status) => h("li", { class: TONES[status] }, icon(TONES[status]), h("b", {}, counts[status].toLocaleString()), status)));
  showStep(steps.get(chosen));
  $("#failed-step").hidden = steps.size < 2 || !nextFailure();
  $("#failed-step").textContent = steps.get(chosen)?.status === "failed" ? "Next failed step" : "Show what failed";
});

function nextFailure() {
  const failed = [...steps.values()].filter(({ status }) => status === "failed").map(({ id }) => id);
  const next = failed[(failed.indexOf(chosen) + 1) % failed.length];
  return next === chosen ? undefined : next;
}

const withTimes = (text) => text.split(/(\d{4}-\d\d-\d\dT[\d:.]+Z)/).map((part, index) => (index % 2 ? time(part, "full") : part));

function showStep(step) {
  const state = JSON.stringify(step);
  if (state === shownStep) return;
  shownStep = state;
  $("#step").hidden = !step;
  if (!step) return;
  const fact = (name, value) => value && h("div", {}, h("dt", {}, name), h("dd", {}, value));
  put(
    $("#step"),
    h("div", { class: "titled", role: "status" }, h("h3", {}, labelOf(step)), statusBadge(step.status)),
    h(
      "dl",
      { class: "figures" },
      fact("Kind", step.kind),
      fact("Needs", clipped(step.needs.join(", "), 120)),
      fact("Started", step.startedAt && time(step.startedAt, "full")),
      fact("Took", step.finishedAt && tookOf(step)),
      fact("Attempts", step.attempts > 1 && String(step.attempts)),
      fact("Waiting for", !step.finishedAt && step.waitingFor && withTimes(step.waitingFor)),
      fact("Child run", step.childRunId && h("a", { class: "mono", href: `/runs/${step.childRunId}` }, step.childRunId)),
    ),
    step.error && h("p", { class: `notice ${TONES[step.status]}` }, h("span", {}, clipped(step.error, 4000))),
    step.output !== null && h("pre", { class: "source", tabindex: 0, "aria-label": "Output" }, clipped(JSON.stringify(step.output, null, 2), 20_000)),
  );
}

function choose(id) {
  if (id === chosen && stream) return;
  chosen = steps.has(id) ? id : null;
  history.replaceState(null, "", location.pathname + (chosen === null ? "" : `#${encodeURIComponent(chosen)}`));
  graph.choose(chosen);
  gantt.choose(chosen);
  $("#all-steps").hidden = chosen === null;
  $("#log-title").textContent = chosen === null ? "Log" : "Step and its log";
  log.clear();
  cursor = null;
  isStreamDone = false;
  listen();
  redraw();
}

/** Events carry states; outputs, and what a step waits for, come with the whole record. */
async function load() {
  clearTimeout(reloadTimer);
  const turn = ++loads, began = performance.now();
  const run = await api("GET", `${path}?valueLimit=${LARGEST_OUTPUT}`).catch((error) => (steps.size ? null : complain(error)));
  if (turn !== loads) return;
  if (run) {
    for (const step of run.steps) {
      const known = steps.get(step.id), isOvertaken = known?.finishedAt && !step.finishedAt && !run.finishedAt;
      if (!isOvertaken) steps.set(step.id, Object.assign(known ?? {}, step));
    }
    isEnded = Boolean(run.finishedAt);
    $("#waiting").hidden = !run.waitingFor;
    put($("#waiting span"), withTimes(`Waiting for ${run.waitingFor}.`));
    if (!hasBegun) begin([...steps.values()]);
    hasBegun = true;
    redraw();
  }
  if (!isEnded) reloadLater(Math.max(2000, 30 * (performance.now() - began)));
}

function reloadLater(ms) {
  reloadTimer = setTimeout(() => (document.hidden ? reloadLater(ms) : load()), ms);
}

function listen() {
  stream?.close();
  clearTimeout(reconnectTimer);
  // Browsers allow few connections to one host, so a tab out of sight gives up its own.
  if (document.hidden || isStreamDone) return;
  const query = new URLSearchParams(Object.entries({ step: chosen, cursor, tailCharacters: CHARACTERS_TO_FETCH }).filter(([, value]) => value !== null));
  const say = (state) => ($("#log-state").textContent = state || "");
  stream = new EventSource(`/api/v1${path}/logs?${query}`);
  stream.onopen = () => say(!isEnded && "Live");
  stream.onerror = () => {
    say("Reconnecting…");
    stream.close();
    reconnectTimer = setTimeout(listen, 3000);
  };
  stream.onmessage = ({ data }) => {
    const chunk = JSON.parse(data);
    cursor = chunk.cursor;
    log.add(chunk);
  };
  stream.addEventListener("step", ({ data }) => {
    const change = JSON.parse(data);
    Object.assign(steps.get(change.id) ?? {}, change);
    redraw();
  });
  stream.addEventListener("end", () => {
    stream.close();
    isStreamDone = true;
    log.end();
    say(null);
    if (!isEnded) load();
    if ($("[data-refresh]")) refresh();
  });
}

function begin(all) {
  graph.show(all, { shrink: true });
  gantt.show(all);
  const notable = ["failed", "running"].map((status) => all.find((step) => step.status === status)).find(Boolean);
  [graph, gantt].forEach((view) => view.reveal(notable?.id));
  choose(all.find(({ id }) => location.hash === `#${encodeURIComponent(id)}`)?.id ?? null);
  $("#failed-step").addEventListener("click", () => choose(nextFailure()));
  $("#all-steps").addEventListener("click", () => choose(null));
  document.addEventListener("visibilitychange", listen);
  setInterval(() => isEnded || redraw(), 1000);
}

load();
