// How a step's state is shown, in the graph and the timeline alike.

import { h, icon, sentence } from "./dom.js";
import { formatDuration, now } from "./times.js";

export const TONES = {
  failed: "bad", running: "busy", queued: "waiting", cancelled: "stopped",
  succeeded: "good", skipped: "skipped", pending: "pending",
};

export const labelOf = (step) => step.name ?? step.id;

export const statusBadge = (status) =>
  h("span", { class: `status ${TONES[status]}` }, icon(TONES[status]), sentence(`${status} `).trim());

export const endOf = (step) => (step.finishedAt ? Date.parse(step.finishedAt) : now());

export function tookOf(step) {
  if (!step.startedAt) return "";
  const ms = endOf(step) - Date.parse(step.startedAt);
  if (step.finishedAt) return formatDuration(ms);
  return ms < 1000 ? "" : formatDuration(ms - (ms % 1000));
}

/** Arrow keys, Home and End choose a step. */
export function chooseByKeys(element, getSteps, getChosen, choose) {
  element.addEventListener("keydown", (event) => {
    const steps = getSteps(), at = steps.findIndex((step) => step.id === getChosen());
    const moves = { ArrowRight: at + 1, ArrowDown: at + 1, ArrowLeft: at - 1, ArrowUp: at - 1, Home: 0, End: steps.length - 1 };
    if (!(event.key in moves) || event.altKey || event.metaKey || !steps.length) return;
    event.preventDefault();
    choose(steps[Math.max(0, Math.min(steps.length - 1, moves[event.key]))].id);
  });
}
