// What is known about the chosen step or item.

import { $, clipped, h, put } from "./dom.js";
import { valueOf } from "./items.js";
import { TONES, labelOf, sourceOf, statusBadge, tookOf, withLinks } from "./steps.js";
import { time } from "./times.js";

let shown;

const fact = (name, value) => value && h("div", {}, h("dt", {}, name), h("dd", {}, value));

export function showDetail(step, item) {
  const state = JSON.stringify([step, item]), subject = item ?? step;
  if (state === shown) return;
  shown = state;
  $("#step").hidden = !step;
  if (!step) return;
  const { reused, startedAt, finishedAt, attempts, waitingFor, childRunId, error, output, status } = subject;
  put(
    $("#step"),
    h("div", { class: "titled", role: "status" }, h("h3", {}, item ? valueOf(item) : labelOf(step)), statusBadge(status), reused && h("span", { class: "tag" }, "Reused from an earlier run")),
    h(
      "dl",
      { class: "figures" },
      item ? fact("Item", sourceOf({ step: step.id, item: item.item })) : [fact("Kind", step.kind), fact("Needs", clipped(step.needs.join(", "), 120))],
      fact("Started", startedAt && time(startedAt, "full")),
      fact("Took", finishedAt && tookOf({ startedAt, finishedAt })),
      fact("Attempts", attempts > 1 && String(attempts)),
      fact("Waiting for", !finishedAt && waitingFor && withLinks(clipped(waitingFor, 500))),
      fact("Child run", childRunId && h("a", { class: "mono", href: `/runs/${childRunId}` }, childRunId)),
    ),
    error && h("p", { class: `notice ${TONES[status]}` }, h("span", {}, withLinks(clipped(error, 4000)))),
    // The output of a for_each is that of its items.
    output !== null && !subject.forEach && h("pre", { class: "source", tabindex: 0, "aria-label": "Output" }, clipped(JSON.stringify(output, null, 2), 20_000)),
  );
}
