// The "What it runs" of a schedule's or a handler's form. What is typed for one kind of body is kept while another is chosen.

import { Refusal, api, workflowPath } from "./api.js";
import { $, $$, debounced, h, put } from "./dom.js";
import { Editor } from "./editor.js";
import { readNumber, showRefusal } from "./fields.js";
import { SchemaForm } from "./schema-form.js";

const STARTERS = {
  script: { file: "job.sh", text: '#!/bin/sh\necho "Due at $ONBEAT_SCHEDULED_AT"\n' },
  pipeline: { file: "pipeline.yaml", text: "steps:\n  - id: greet\n    run: echo hello\n  - run: echo done\n" },
};
const WORKFLOW_KINDS = ["graph", "broadcast-static", "broadcast-dynamic"];

export class BodyFields {
  #texts = {};
  #configs = new Map();
  #textKind = null;
  #inputSchema = null;

  /** `script` is the text that a new script starts with. */
  constructor(form, stored, schemas, script = STARTERS.script.text) {
    const fields = form.elements;
    Object.assign(this, { form, fields, stored, schemas, editor: new Editor(fields.body) });
    this.#texts.script = { text: script, file: "" };
    this.input = new SchemaForm($("#input"), "input", "Input", "A JSON object, given to every run.");
    this.env = new SchemaForm($("#env"), "env", "Environment variables", 'A JSON object, such as {"REGION": "eu"}.');
    this.input.show(null, stored?.input);
    this.env.show(null, stored?.env ?? {});
    if (stored?.kind in STARTERS) this.#textKind = stored.kind;
    this.#showKind();
    $(".kinds:has([name=kind])").addEventListener("input", () => this.#showKind());
    [fields.node, fields.signal].forEach((field) => field.addEventListener("input", () => this.#showKind()));
    [fields.workflow, fields.version].forEach((field) => field.addEventListener("input", debounced(() => this.#fitInput(), 200)));
    fields.body.addEventListener("input", () => this.editor.showFault(null));
  }

  get kind() {
    return this.fields.kind.value;
  }

  /** The control that holds the request's `target`. */
  get #targetField() {
    return { script: "filename", pipeline: "filename", node: "node", signal: "signal" }[this.kind] ?? "workflow";
  }

  /** The fields that belong to its kind and target. */
  read() {
    const { kind, fields } = this, target = this.#typed(this.#targetField) ?? STARTERS[kind]?.file;
    if (!target) throw new Refusal(kind === "signal" ? "there is no signal to choose" : "choose a workflow", { field: this.#targetField });
    const body = { kind, target, env: this.env.read() };
    if (WORKFLOW_KINDS.includes(kind)) return { ...body, version: readNumber(fields.version) };
    if (kind === "pipeline") return { ...body, body: this.editor.value };
    const options = { cwd: this.#typed("cwd"), python: this.#typed("python"), timeout: this.#typed("timeout"), retries: readNumber(fields.retries) };
    return { ...body, ...options, ...(kind === "script" ? { body: this.editor.value } : { config: this.#config()?.read() ?? null }) };
  }

  /** With the fields that every kind has. */
  readRun() {
    // A stored tag may hold a comma, and stays whole.
    const { value } = this.fields.tags, whole = (this.stored?.tags ?? []).filter((tag) => tag.includes(",") && value.includes(tag));
    const rest = whole.reduce((text, tag) => text.replace(tag, ""), value).split(",");
    const tags = [...whole, ...rest.map((tag) => tag.trim()).filter(Boolean)];
    return { tags, ...this.read(), input: this.input.read(), requires: this.#typed("requires"), priority: this.#typed("priority") };
  }

  /** At its line if it is about the text, or else beside its field, with its message put in other words by `reword`. */
  report(error, reword = (message) => message) {
    const file = this.kind in STARTERS && `${this.#typed("filename") ?? STARTERS[this.kind].file}:`;
    if (file && error.message.startsWith(file)) {
      const [, line, cause] = error.message.slice(file.length).match(/^(?:(\d+):)? ?(.*)/s);
      return this.editor.leadToFault(cause, Number(line) || null);
    }
    const field = error.field === "target" ? this.#targetField : error.field;
    showRefusal(this.form, { field, message: reword(error.message), causes: error.causes });
  }

  #typed(name) {
    return this.fields[name].value.trim() || null;
  }

  /** The chosen node's form. A signal has one only if its stored config would override the input. */
  #config() {
    const isNode = this.kind === "node", target = this.#typed(this.#targetField);
    const stored = (this.kind === this.stored?.kind && target === this.stored.target && this.stored.config) || {};
    if (!isNode && !Object.keys(stored).length) return null;
    if (!this.#configs.has(target)) {
      const hint = isNode ? "Values may hold ${{ expressions }}." : "These arguments override the input's.";
      this.#configs.set(target, new SchemaForm(h("div"), "config", "Config", hint));
      this.#configs.get(target).show(isNode ? this.schemas[target] : null, stored);
    }
    return this.#configs.get(target);
  }

  #showKind() {
    const { kind, fields, editor } = this;
    $$("[data-kinds]").forEach((part) => (part.hidden = !part.dataset.kinds.split(" ").includes(kind)));
    put($("#config"), this.#config()?.root).hidden = !this.#config();
    if (kind in STARTERS) {
      if (this.#textKind) this.#texts[this.#textKind] = { text: editor.value, file: fields.filename.value };
      const { text, file } = this.#texts[kind] ?? { text: STARTERS[kind].text, file: "" };
      this.#textKind = kind;
      editor.isYaml = kind === "pipeline";
      editor.value = text;
      editor.showFault(null);
      Object.assign(fields.filename, { value: file, placeholder: STARTERS[kind].file });
      $("#filename-hint").hidden = editor.isYaml;
    }
    this.#fitInput();
  }

  /** Gives the input the fields of whatever is to run. */
  async #fitInput() {
    const reference = () => WORKFLOW_KINDS.includes(this.kind) && this.#typed("workflow") && [this.#typed("workflow"), this.#typed("version")].filter(Boolean).join("@");
    const asked = reference(), workflow = asked && (await api("GET", workflowPath(asked)).catch(() => null));
    const schema = (this.kind === "signal" ? this.schemas[this.#typed("signal")] : workflow?.inputSchema) ?? null;
    if (asked !== reference() || JSON.stringify(schema) === JSON.stringify(this.#inputSchema)) return;
    this.input.refit(schema);
    this.#inputSchema = schema;
  }
}
