// A form for an object, made from its JSON Schema. Whatever fields cannot express is edited as JSON.

import { Refusal, parseJson } from "./api.js";
import { h, put } from "./dom.js";
import { clearErrors, field, showRefusal } from "./fields.js";
import { flatten, isObject } from "./schemas.js";

const LONG_TEXTS = ["run", "source", "text", "body", "stdin"];
const MOST_FIELDS = 60;
const UNLISTED = "The schema does not list this key. Empty the field to leave it out.";

const asJson = (value) => JSON.stringify(value, null, 2);
const isNumber = (value) => typeof value === "number" || JSON.isRawJSON?.(value);

/** What was typed as JSON, and is none. It is kept so that it can be shown again. */
class Unreadable {
  constructor(text) {
    this.text = text;
  }

  toJSON() {
    return this.text;
  }
}

function fromJson(text, otherwise) {
  try {
    return parseJson(text);
  } catch {
    return otherwise();
  }
}

function menu(choices, chosen, fallback) {
  const label = (choice) => (typeof choice === "string" ? choice : JSON.stringify(choice));
  const unset = h("option", { value: "" }, fallback == null ? "Not set" : `Default (${label(fallback)})`);
  const options = choices.map((choice, index) => h("option", { value: index, selected: index === chosen }, label(choice)));
  const control = h("select", {}, unset, options);
  return { control, read: () => choices[control.value] };
}

function textBox(tag, text, placeholder, parse) {
  const control = h(tag, { placeholder, class: tag === "textarea" && "mono", autocomplete: "off", spellcheck: "false" });
  control.value = text;
  return { control, wide: tag === "textarea", read: (faults) => (control.value ? parse(control.value, faults) : undefined) };
}

/** `read(faults)` gives undefined for a field left empty. A value that its type's control would change is shown as JSON. */
function widget(key, name, schema, value) {
  const { type } = schema, isUnset = value === undefined;
  const choices = schema.enum ?? (type === "boolean" ? [true, false] : null);
  const chosen = choices?.findIndex((choice) => asJson(choice) === asJson(value));
  if (choices && (isUnset || chosen >= 0)) return menu(choices, chosen, schema.default);
  const isText = typeof value === "string" && value && !value.includes("\r");
  if (type === "string" && (isUnset || isText)) {
    const isLong = LONG_TEXTS.includes(key) || value?.includes("\n");
    return textBox(isLong ? "textarea" : "input", value ?? "", schema.default, (text) => text);
  }
  const fallback = schema.default == null ? null : JSON.stringify(schema.default);
  // Other text is sent as it is: it may be an expression, and if it is wrong the API says so with the other faults.
  const isWord = isText && !value.includes("\n") && fromJson(value, () => undefined) === undefined;
  if (["integer", "number"].includes(type) && (isUnset || isNumber(value) || isWord)) {
    return textBox("input", isWord ? value : (asJson(value) ?? ""), fallback, (text) => fromJson(text, () => text));
  }
  const expected = `JSON, such as ${{ array: '["a", "b"]', object: '{"key": "value"}' }[type] ?? '"text", 3 or {"key": "value"}'}`;
  return textBox("textarea", value instanceof Unreadable ? value.text : (asJson(value) ?? ""), fallback ?? expected, (text, faults) =>
    fromJson(text, () => {
      faults[name] = `write ${expected}`;
      return new Unreadable(text);
    }),
  );
}

export class SchemaForm {
  #schema = null;
  #read = () => ({});

  /** Fields are named `name.key`. `hint` goes under the JSON box. */
  constructor(root, name, label, hint) {
    Object.assign(this, { root, name, label, hint });
  }

  /** Throws a Refusal that names every field that should be JSON and is not. */
  read() {
    const causes = {}, value = this.#read(causes), [field] = Object.keys(causes);
    if (field) throw new Refusal(causes[field], { field, causes });
    return value;
  }

  show(schema, value = {}) {
    this.#schema = schema;
    this.#draw(value, !this.#fits(value));
  }

  /** Changes the schema and keeps what is typed, whether it is right or not. */
  refit(schema) {
    this.show(schema, this.#read({}));
  }

  #fits(value) {
    const { properties = {} } = flatten(this.#schema, this.#schema), listed = Object.keys(properties).length;
    return !(value instanceof Unreadable) && listed > 0 && Object.keys({ ...properties, ...value }).length <= MOST_FIELDS;
  }

  #draw(value, inJson) {
    const label = inJson ? "Edit as fields" : "Edit as JSON";
    const toggle = this.#fits({}) && h("button", { class: "link", type: "button", click: () => this.#switch(!inJson) }, label);
    const { element, read } = inJson ? this.#jsonBox(value) : this.#group(this.name, this.label, flatten(this.#schema, this.#schema), value, []);
    this.#read = read;
    put(this.root, h("div", { class: "schema-form" }, element, toggle));
  }

  #switch(toJson) {
    clearErrors(this.root);
    try {
      const value = this.read();
      if (!toJson && !this.#fits(value)) throw new Refusal("it has too many keys for a form", { field: this.name });
      this.#draw(value, toJson);
      this.root.querySelector(".link").focus();
    } catch (error) {
      showRefusal(this.root, error);
    }
  }

  #jsonBox(value) {
    const shown = value instanceof Unreadable ? value.text : Object.keys(value).length ? asJson(value) : "";
    const { control } = textBox("textarea", shown, "{}");
    const read = (faults) => {
      const typed = fromJson(control.value.trim() || "{}", () => null);
      if (isObject(typed)) return typed;
      faults[this.name] = 'write a JSON object, such as {"key": "value"}';
      return new Unreadable(control.value);
    };
    control.id = `${this.name}-json`;
    return { read, element: field(this.name, this.label, control, { hint: this.hint }) };
  }

  /** Fields for an object. `outer` tells which are around it, since a schema may hold itself. Its keys keep their order. */
  #group(name, label, schema, value, outer) {
    const entries = new Map(Object.entries(value)), keys = new Set([...Object.keys(schema.properties), ...entries.keys()]);
    const members = new Map([...keys].map((key) => [key, this.#member(name, key, schema, entries.get(key), outer)]));
    const read = (faults) => {
      const pairs = [...new Set([...entries.keys(), ...keys])].map((key) => [key, members.get(key).read(faults)]);
      return Object.fromEntries(pairs.filter(([, member]) => member !== undefined));
    };
    const fields = h("div", { class: "fields" }, [...members.values()].map(({ element }) => element));
    const hint = outer.length > 0 && schema.description && h("p", { class: "hint" }, schema.description);
    return { read, element: h("fieldset", { class: "wide", "data-field": name }, h("legend", {}, label), fields, hint) };
  }

  #member(groupName, key, group, value, outer) {
    const name = `${groupName}.${key}`, isListed = Object.hasOwn(group.properties, key), written = group.properties[key];
    const schema = isListed ? flatten(written, this.#schema) : { type: typeof value, description: UNLISTED };
    const isNeeded = group.required.includes(key) && schema.default === undefined, isRequired = isNeeded && !schema.isNullable;
    const label = [schema.title ?? key, isRequired && h("span", { class: "required", "aria-hidden": "true" }, "required")];
    // An empty field is null where the key must be there, or was null before.
    const blank = schema.isNullable && (isNeeded || (value === null && schema.default == null)) ? null : undefined;
    const shown = value === blank ? undefined : value, size = Object.keys(schema.properties ?? {}).length;
    const isPlain = shown === undefined || (isObject(shown) && !(shown instanceof Unreadable) && Object.keys(shown).length > 0);
    if (size > 0 && size <= MOST_FIELDS && isPlain && outer.length < 2 && !outer.includes(schema.$ref ?? written)) {
      const { element, read } = this.#group(name, label, schema, shown ?? {}, [...outer, schema.$ref ?? written]);
      const orBlank = (typed) => (Object.keys(typed).length || isRequired ? typed : blank);
      return { element, read: (faults) => orBlank(read(faults)) };
    }
    const { control, read, wide } = widget(key, name, schema, shown);
    const orBlank = (typed) => (typed === undefined ? blank : typed);
    control.required = isRequired;
    return { element: field(name, label, control, { hint: schema.description, wide: wide && isRequired }), read: (faults) => orBlank(read(faults)) };
  }
}
