// What buttons with `data-action` do. Each is a call to the API.

import { api, definitionPath, send, workflowPath } from "./api.js";
import { ask, complain } from "./dialog.js";
import { h, sentence } from "./dom.js";
import { go, refresh } from "./live.js";

const MOST_CAUSES = 100; // as many as the API gives

export const openRun = (run) => go(`/runs/${run.id}`);

const AFTER_DELETING = {
  handler: "It stops running on events. Its runs are kept.",
  calendar: "This cannot be undone. A calendar that a schedule uses is not deleted.",
  var: "Steps that read it fail from now on.",
};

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

export const ACTIONS = {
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
      act: () => api("POST", `${definitionPath("handler", id)}/test`).then(openRun),
    }),
  "delete-definition": ({ id, subject }) =>
    ask({
      title: `Delete ${id}?`,
      content: AFTER_DELETING[subject],
      confirm: `Delete ${subject}`,
      danger: true,
      act: () => api("DELETE", definitionPath(subject, id)).then(() => go(`/${subject}s`)),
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
