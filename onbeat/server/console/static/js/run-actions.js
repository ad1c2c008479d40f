// Cancelling and retrying a run.

import { ACTIONS, change, openRun } from "./actions.js";
import { api } from "./api.js";
import { ask } from "./dialog.js";
import { $, $$, h } from "./dom.js";
import { labelOf } from "./steps.js";

async function retry(id, request) {
  try {
    openRun(await api("POST", `/runs/${id}/retry`, request));
  } catch (error) {
    // The API advises in the command line's flags.
    error.message = error.message.replace("name a step with --from", "choose a step").replace("with --from", "by retrying from").replaceAll(" --from ", " and ");
    throw error;
  }
}

function askWhereFrom({ id, workflow }, steps, chosen) {
  const box = (attributes, text) => h("label", { class: "check" }, h("input", { type: "checkbox", ...attributes }), text);
  const choices = h("div", { class: "choices" }, steps.map((step) => box({ value: step.id, checked: step.id === chosen }, [labelOf(step), step.forEach && " (every item)", h("span", { class: "muted" }, step.status)])));
  const latest = workflow && box({}, `Use the published version of ${workflow}`);
  ask({
    title: "Retry from a step",
    content: [
      h("p", {}, "A new run repeats the steps that you choose, all that follow them, and any that did not succeed. It reuses the rest."),
      h("fieldset", {}, h("legend", {}, "Run again from"), choices),
      latest,
    ],
    confirm: "Start the retry",
    act: () => retry(id, { from: $$(":checked", choices).map(({ value }) => value), latest: Boolean(latest && $(":checked", latest)) }),
  });
  $(":checked", choices)?.focus();
}

export function addRunActions(getSteps, getChosen) {
  Object.assign(ACTIONS, {
    "cancel-run": ({ id }) =>
      ask({
        title: "Cancel this run?",
        content: "Its steps and child runs are stopped, and any clean-up steps then run. A retry can reuse the steps that have succeeded.",
        confirm: "Stop the run",
        decline: "Let it run",
        danger: true,
        // This route spares the clean-up even if someone else has just cancelled the run.
        act: () => change("POST", "/runs/cancel", { ids: [id] }),
      }),
    "stop-cleanup": ({ id }) =>
      ask({
        title: "Stop the clean-up too?",
        content: "Its clean-up steps are killed, and no more begin. Whatever they would have undone or released stays as it is.",
        confirm: "Kill the clean-up",
        decline: "Let it finish",
        danger: true,
        act: () => change("POST", `/runs/${id}/cancel`),
      }),
    "retry-run": ({ id }) => retry(id),
    "retry-from": (run) => askWhereFrom(run, getSteps(), getChosen()),
  });
}
