// A form for an object, made from its JSON Schema. Whatever fields cannot express is edited as JSON.

import { Refusal, parseJson } from "./api.js";
import { h, put } from "./dom.js";
import { clearErrors, field, showError } from "./fields.js";

const LONG_TEXTS = ["run", "source", "text", "body", "stdin"];
const MOST_FIELDS = 60;

const asJson = (value) => JSON.stringify(value, null, 2);

function fromJson(text, name, expected) {
  try {
    return parseJson(text);
  } catch {
    throw new Refusal(`write ${expected}`, { field: name });
  }
}

function menu(choices, value, fallback) {
  const label = (choice) => (typeof choice === "string" ? choice : JSON.stringify(choice));
  const unset = h("option", { value: "" }, fallback === undefined ? "Not set" : `Default (${label(fallback)})`);
  const options = choices.map((choice, index) => h("option", { value: index, selected: choice === value }, label(choice)));
  const control = h("select", {}, unset, options);
  return { control, read: () => choices[control.value] };
}

function textBox(tag, text, placeholder, parse) {
  const control = h(tag, { placeholder, class: tag === "textarea" && "mono", autocomplete: "off", spellcheck: "false" });
  control.value = text;
  return { control, wide: tag === "textarea", read: () => (control.value ? parse(control.value) : undefined) };
}

/** `read` gives undefined for a field left empty. A value that its type's control would change is shown as JSON. */
function widget(key, name, schema, value) {
  const type = [schema.type].flat()[0], isUnset = value === undefined;
  const choices = schema.enum ?? (type === "boolean" ? [true, false] : null);
  if (choices && (isUnset || choices.includes(value))) return menu(choices, value, schema.default);
  if (type === "string" && (isUnset || (typeof value === "string" && value && !value.includes("\r")))) {
    const isLong = LONG_TEXTS.includes(key) || value?.includes("\n");
    return textBox(isLong ? "textarea" : "input", value ?? "", schema.default, (text) => text);
  }
  const isNumber = ["integer", "number"].includes(type) && (isUnset || typeof value === "number");
  const example = { array: '["a", "b"]', object: '{"key": "value"}' }[type] ?? '"text", 3 or {"key": "value"}';
  const placeholder = JSON.stringify(schema.default) ?? (isNumber ? "" : `JSON, such as ${example}`);
  const expected = isNumber ? "a number, such as 3" : `JSON, such as ${example}`;
  return textBox(isNumber ? "input" : "textarea", asJson(value) ?? "", placeholder, (text) => fromJson(text, name, expected));
}

export class SchemaForm {
  #schema = null;
  #read = () => ({});

  /** Fields are named `name.key`. `hint` goes under the JSON box. */
  constructor(root, name, label, hint) {
    Object.assign(this, { root, name, label, hint });
  }

  /** Throws a Refusal that names the field if something is not JSON. */
  read() {
    return this.#read();
  }

  show(schema, value = {}) {
    this.#schema = schema;
    this.#draw(value, !this.#fits(value));
  }

  #keys() {
    return Object.keys(this.#schema?.properties ?? {});
  }

  #fits(value) {
    const keys = this.#keys();
    return keys.length > 0 && keys.length <= MOST_FIELDS && Object.keys(value).every((key) => keys.includes(key));
  }

  #draw(value, inJson) {
    const label = inJson ? "Edit as fields" : "Edit as JSON";
    const toggle = this.#fits({}) && h("button", { class: "link", type: "button", click: () => this.#switch(!inJson) }, label);
    const content = inJson ? this.#jsonBox(value) : this.#fields(value);
    put(this.root, h("div", { class: "schema-form" }, content, toggle));
  }

  #switch(toJson) {
    clearErrors(this.root);
    try {
      const value = this.read();
      if (!toJson && !this.#fits(value)) throw new Refusal("it has keys that the form has no field for", { field: this.name });
      this.#draw(value, toJson);
      this.root.querySelector(".link").focus();
    } catch (error) {
      showError(this.root, error.field, error.message);
    }
  }

  #jsonBox(value) {
    const expected = 'a JSON object, such as {"key": "value"}';
    const box = textBox("textarea", Object.keys(value).length ? asJson(value) : "", "{}", (text) => text.trim());
    this.#read = () => {
      const typed = fromJson(box.read() || "{}", this.name, expected);
      if (typed && typeof typed === "object" && !Array.isArray(typed)) return typed;
      throw new Refusal(`write ${expected}`, { field: this.name });
    };
    box.control.id = `${this.name}-json`;
    return field(this.name, this.label, box.control, { hint: this.hint });
  }

  #fields(value) {
    const { properties, required } = this.#schema;
    const members = this.#keys().map((key) => {
      const schema = properties[key], name = `${this.name}.${key}`;
      const made = widget(key, name, schema, Object.hasOwn(value, key) ? value[key] : undefined);
      const isRequired = Array.isArray(required) && required.includes(key) && schema.default === undefined;
      const label = [schema.title ?? key, isRequired && h("span", { class: "required", "aria-hidden": "true" }, "required")];
      made.control.required = isRequired;
      return { key, read: made.read, element: field(name, label, made.control, { hint: schema.description, wide: made.wide && isRequired }) };
    });
    this.#read = () => Object.fromEntries(members.map(({ key, read }) => [key, read()]).filter(([, read]) => read !== undefined));
    const fields = h("div", { class: "fields" }, members.map(({ element }) => element));
    return h("fieldset", { "data-field": this.name }, h("legend", {}, this.label), fields);
  }
}
