// What buttons with `data-action` do. Each is a call to the API.

import { api, send, workflowPath } from "./api.js";
import { ask, complain } from "./dialog.js";
import { h, sentence } from "./dom.js";
import { field } from "./fields.js";
import { go, refresh } from "./live.js";

const MOST_CAUSES = 100; // as many as the API gives

export const openRun = (run) => go(`/runs/${run.id}`);

const handlerPath = (name) => `/handlers/${encodeURIComponent(name)}`;

export async function change(method, path, body) {
  await api(method, path, body);
  await refresh();
}

/** Runs `publish(force)`, and offers to force it if what uses the workflow would break. */
export async function publishOrAsk(publish) {
  try {
    await publish(false);
  } catch (error) {
    if (!["breaks_schedules", "needed"].includes(error.code)) throw error;
    const causes = Object.entries(error.causes);
    const content = [
      h("p", {}, `This version would reject the input that these give it${causes.length >= MOST_CAUSES ? ", and perhaps that of more" : ""}:`),
      h("ul", { class: "reasons", tabindex: 0 }, causes.map(([user, reason]) => h("li", {}, h("b", {}, sentence(user)), reason))),
      h("p", {}, "If you publish anyway, schedules and handlers run on with their input as it is, unchecked. An input that is made from an event, or given by a parent's step, is still checked, and fails."),
    ];
    ask({ title: "This would break its users", content, confirm: "Publish anyway", danger: true, act: () => publish(true) });
  }
}

async function deleteWorkflow(id, force = false) {
  try {
    await api("DELETE", workflowPath(id) + (force ? "?force=true" : ""));
    go("/workflows");
  } catch (error) {
    if (error.code !== "needed") throw error;
    const content = h("p", {}, `The ${error.message.split("\n")[0]}`);
    ask({ title: `${id} is in use`, content, confirm: "Delete anyway", danger: true, act: () => deleteWorkflow(id, true) });
  }
}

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

function pause({ id, label }) {
  const reason = h("input", { autocomplete: "off", maxlength: 1000 });
  ask({
    title: `Pause ${label}?`,
    content: [
      h("p", {}, "Nothing fires until it is resumed, and nothing is made up for afterwards. Runs in progress go on."),
      field("reason", "Reason", reason, { hint: "Optional. Whoever finds it paused will see this." }),
    ],
    confirm: "Pause schedule",
    act: () => change("POST", "/schedules/pause", { schedule: id, reason: reason.value.trim() || null }),
  });
}

export const ACTIONS = {
  "run-now": runNow,
  pause,
  resume: ({ id }) => change("POST", "/schedules/resume", { schedule: id }),
  "delete-schedule": ({ id, label }) =>
    ask({
      title: `Delete ${label}?`,
      content: "It never fires again, and this cannot be undone. Its runs are kept.",
      confirm: "Delete schedule",
      danger: true,
      act: () => api("DELETE", `/schedules/${id}`).then(() => go("/schedules")),
    }),
  publish: ({ id, version }) =>
    publishOrAsk((force) => change("POST", `${workflowPath(id)}/publish`, { version: Number(version), force })),
  "delete-workflow": ({ id }) =>
    ask({
      title: `Delete ${id}?`,
      content: "All its versions go, and its schedules are paused. Its runs are kept.",
      confirm: "Delete it",
      danger: true,
      act: () => deleteWorkflow(id),
    }),
  "test-handler": ({ id }) =>
    ask({
      title: `Test ${id}?`,
      content: "The handler really runs, with a sample event.",
      confirm: "Send a sample",
      act: () => api("POST", `${handlerPath(id)}/test`).then(openRun),
    }),
  "delete-handler": ({ id }) =>
    ask({
      title: `Delete ${id}?`,
      content: "It stops running on events. Its runs are kept.",
      confirm: "Delete handler",
      danger: true,
      act: () => change("DELETE", handlerPath(id)),
    }),
  "begin-maintenance": () =>
    ask({
      title: "Turn maintenance on?",
      content: "No schedule fires until it is turned off. That time counts as downtime, so each misfire policy then applies.",
      confirm: "Stop all ticking",
      danger: true,
      act: () => change("PUT", "/maintenance", { enabled: true }),
    }),
  "end-maintenance": () => change("PUT", "/maintenance", { enabled: false }),
  "sign-out": async () => {
    await send("POST", "/sign-out").catch((error) => error.code === "unauthorized" || Promise.reject(error));
    go("/sign-in");
  },
};

export function handleActions() {
  let isBusy = false;
  addEventListener("click", async ({ target, detail }) => {
    const button = target.closest?.("[data-action]");
    if (!button || isBusy || detail > 1) return; // a double click starts one run
    isBusy = true;
    try {
      await ACTIONS[button.dataset.action]({ ...button.closest("[data-id]")?.dataset, ...button.dataset });
    } catch (error) {
      complain(error);
    } finally {
      isBusy = false;
    }
  });
}
