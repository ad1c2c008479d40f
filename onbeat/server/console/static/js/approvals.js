// A run's approvals: the question with its form, and who has answered.

import { api } from "./api.js";
import { ask } from "./dialog.js";
import { $, clipped, h, icon, put } from "./dom.js";
import { attempt, field } from "./fields.js";
import { SchemaForm } from "./schema-form.js";
import { TONES, labelOf } from "./steps.js";
import { time } from "./times.js";

const MOST_LISTED = 10;

function answerOf({ status, output: { by, at, comment }, ...step }) {
  const verb = status === "succeeded" ? "Approved" : "Rejected";
  const words = [h("strong", {}, `${verb} by ${by}`), " on ", time(at, "full"), ` (step ${labelOf(step)}${step.reused ? ", in an earlier run" : ""})`, comment && `\n“${comment}”`];
  return h("p", { class: `notice ${TONES[status]}` }, icon(TONES[status]), h("span", {}, words));
}

export class Approvals {
  #forms = new Map(); // by step, so that what was typed stays
  #steps = [];
  #current;
  #shown;

  constructor(runPath, onAnswer) {
    Object.assign(this, { runPath, onAnswer });
  }

  /** One question never takes the place of another by itself, or a press meant for the first would answer it. */
  show(steps, wanted) {
    this.#steps = steps;
    const waiting = steps.filter(({ approval, finishedAt }) => approval && !finishedAt);
    this.#current = waiting.find(({ id }) => id === wanted)?.id ?? this.#current ?? waiting[0]?.id;
    const answered = steps.filter(({ kind, output }) => kind === "approve" && output?.by).slice(-MOST_LISTED);
    const open = waiting.find(({ id }) => id === this.#current), others = waiting.filter((step) => step !== open).slice(0, MOST_LISTED);
    if (open && !this.#forms.has(open.id)) this.#forms.set(open.id, this.#form(open));
    const form = this.#forms.get(open?.id);
    if ($("#question").firstChild !== form) put($("#question"), form);
    const state = JSON.stringify([answered, others]);
    if (state === this.#shown) return;
    this.#shown = state;
    const buttons = others.map((step) => [" ", h("button", { class: "link", click: () => this.show(this.#steps, step.id) }, clipped(labelOf(step), 60))]);
    put($("#answers"), answered.map(answerOf), others.length && h("p", { class: "notice waiting" }, icon("waiting"), h("span", {}, "Waiting for approval too:", buttons)));
  }

  #form(step) {
    const { message, approvers, inputSchema, timeoutAt } = step.approval, { mayRun, key } = $("#question").dataset;
    const limit = timeoutAt && h("p", { class: "muted" }, "Times out ", time(timeoutAt, "relative"));
    const refusal = approvers.length && !approvers.includes(key)
      ? `Only the key ${approvers.join(" or ")} can answer this. Sign out, and sign in with it.`
      : !mayRun && "Your key can only read. One with the scope run can answer this.";
    return h(
      "section",
      { class: "card approval", "aria-label": "Approval" },
      h("header", {}, h("h2", {}, `${labelOf(step)} waits for approval`), limit),
      h("div", { class: "inset stack" }, h("p", { class: "question" }, message), refusal ? h("p", { class: "muted" }, refusal) : this.#controls(step.id, inputSchema)),
    );
  }

  #controls(step, schema) {
    const inputs = new SchemaForm(h("div"), "input", "Input"), comment = h("textarea", { maxlength: 2000 });
    if (schema) inputs.show(schema);
    const answer = (verb, input) => api("POST", `${this.runPath}/${verb}`, { step, comment: comment.value.trim() || null, input }).then(this.onAnswer);
    const reject = () =>
      ask({ title: "Reject it?", content: "The run is cancelled, and so is any run that started it.", confirm: "Reject and cancel", decline: "Go back", danger: true, act: () => answer("reject") });
    const approve = ({ currentTarget }) => attempt(form, currentTarget, () => answer("approve", schema ? inputs.read() : undefined));
    // Enter in a field must not approve.
    const form = h(
      "form",
      { class: "stack", submit: (event) => event.preventDefault() },
      schema && inputs.root,
      field("comment", "Comment", comment, { hint: "Optional. It is kept with your answer." }),
      h("div", { "data-field": "form" }),
      h(
        "div",
        { class: "actions" },
        h("button", { class: "button primary", type: "button", click: approve }, "Approve"),
        h("button", { class: "button danger", type: "button", click: reject }, "Reject"),
      ),
    );
    return form;
  }
}
