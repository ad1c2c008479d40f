// How a step's state is shown, in the graph and the timeline alike.

import { h, icon, sentence } from "./dom.js";
import { formatDuration, now, time } from "./times.js";

export const TONES = {
  failed: "bad", running: "busy", queued: "waiting", cancelled: "stopped",
  succeeded: "good", skipped: "skipped", pending: "pending",
};

export const labelOf = (step) => step.name ?? step.id;

export const statusBadge = (status) =>
  h("span", { class: `status ${TONES[status]}` }, icon(TONES[status]), sentence(`${status} `).trim());

export const endOf = (step) => (step.finishedAt ? Date.parse(step.finishedAt) : now());

/** Of a log or an artifact. */
export const sourceOf = ({ step, item, attempt }) => `${step}${item === null ? "" : `[${item}]`}${attempt > 1 ? ` (attempt ${attempt})` : ""}`;

/** The hash of a run's address. */
export const hashOf = ({ step, item }) => (step === null ? "" : `#${encodeURIComponent(step)}${item === null ? "" : `:${item}`}`);

/** With the runs that it names as links, and its times in the viewer's zone. */
export const withLinks = (text) =>
  text.split(/\b(run-[0-9a-z]{26}|\d{4}-\d\d-\d\dT[\d:.]+Z)/).map((part, index) => {
    if (index % 2 === 0) return part;
    return part.startsWith("run-") ? h("a", { class: "mention", href: `/runs/${part}`, title: part }, `${part.slice(0, 16)}…`) : time(part, "full");
  });

export function itemTotals({ itemCounts }) {
  const { pending = 0, queued = 0, running = 0 } = itemCounts, total = Object.values(itemCounts).reduce((sum, count) => sum + count, 0);
  return { total, ended: total - pending - queued - running };
}

/** Or what says more than its time: that it was reused, or how far its items are. */
export function tookOf(step) {
  if (step.reused) return "reused";
  if (step.itemCounts && step.status === "running") {
    const { ended, total } = itemTotals(step);
    if (total) return `${Math.floor((100 * ended) / total)}%`;
  }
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
