// What the buttons about a schedule do.

import { ACTIONS, change, openRun } from "./actions.js";
import { Refusal, api } from "./api.js";
import { ask } from "./dialog.js";
import { h } from "./dom.js";
import { field, readNumber } from "./fields.js";
import { go } from "./live.js";
import { viewerZone } from "./times.js";

const post = (path, request) => change("POST", `/schedules/${path}`, request);
const reasonBox = () => h("input", { autocomplete: "off", maxlength: 1000 });

async function runNow({ id, label }) {
  const start = (alongside) => api("POST", `/schedules/${id}/run`, { alongside }).then(openRun);
  try {
    await start(false);
  } catch (error) {
    if (error.code !== "runs_in_progress") throw error;
    const runs = error.runs.map((run) => h("li", {}, h("a", { class: "mono", href: `/runs/${run}` }, run)));
    const content = [h("p", {}, `${label} has work in progress. You can wait for it to end, or start another run alongside.`), h("ul", {}, runs)];
    ask({ title: "Already running", content, confirm: "Run alongside", act: () => start(true) });
  }
}

function pause({ id, label, plan }) {
  const reason = reasonBox(), until = h("input", { type: "datetime-local", max: "9998-12-31T00:00" });
  const meanwhile = plan ? "nothing is made up for afterwards" : "events are held until then";
  function readUntil() {
    if (until.validity.badInput) throw new Refusal("give both the date and the time, or neither", { field: "until" });
    return until.value ? new Date(until.value).toISOString() : null;
  }
  ask({
    title: `Pause ${label}?`,
    content: [
      h("p", {}, `Nothing fires until it is resumed, and ${meanwhile}. Runs in progress go on.`),
      field("reason", "Reason", reason, { hint: "Optional. Whoever finds it paused will see this." }),
      field("until", "Resume by itself at", until, { hint: `Optional. In ${viewerZone}.` }),
    ],
    confirm: "Pause schedule",
    act: () => post("pause", { schedule: id, reason: reason.value.trim() || null, until: readUntil() }),
  });
}

function resume({ id, label, held }) {
  if (!Number(held)) return post("resume", { schedule: id });
  const drop = h("input", { type: "checkbox" });
  ask({
    title: `Resume ${label}?`,
    content: [h("p", {}, `Events that are held (${held}) will run, in order.`), h("label", { class: "check plain" }, drop, "Drop them instead")],
    confirm: "Resume schedule",
    act: () => post("resume", { schedule: id, dropHeld: drop.checked }),
  });
}

function skip({ id, label }) {
  const count = h("input", { name: "n", value: "1", inputmode: "numeric", autocomplete: "off" }), reason = reasonBox();
  ask({
    title: `Skip the next fire of ${label}?`,
    content: [
      h("p", {}, "It is recorded as skipped by hand, and raises no alert. Later ones fire as usual."),
      field("n", "How many to skip", count),
      field("reason", "Reason", reason, { hint: "Optional. It is kept with each tick." }),
    ],
    confirm: "Skip",
    act: () => post(`${id}/skip`, { n: readNumber(count), reason: reason.value.trim() || null }),
  });
}

Object.assign(ACTIONS, {
  "run-now": runNow,
  pause,
  resume,
  skip,
  "undo-skip": ({ id }) => post(`${id}/skip`, { n: 0 }),
  "delete-schedule": ({ id, label }) =>
    ask({
      title: `Delete ${label}?`,
      content: "It never fires again, and this cannot be undone. Its runs are kept.",
      confirm: "Delete schedule",
      danger: true,
      act: () => api("DELETE", `/schedules/${id}`).then(() => go("/schedules")),
    }),
});
