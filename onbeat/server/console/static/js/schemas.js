// Reads from a JSON Schema what a form needs to know. The API does the checking.

const MOST_STEPS = 20;

export const isObject = (value) => Boolean(value) && typeof value === "object" && !Array.isArray(value) && !JSON.isRawJSON?.(value);

/** What `#/$defs/Name` points at. Other references give nothing, so their values are edited as JSON. */
function target(reference, root) {
  if (!/^#(\/|$)/.test(reference)) return undefined;
  const keys = new URLSearchParams(`at=${reference.replace(/[+&]/g, encodeURIComponent)}`).get("at").split("/").slice(1);
  return keys.reduce((part, key) => part?.[key.replaceAll("~1", "/").replaceAll("~0", "~")], root);
}

/** One schema with what it includes by `$ref` and `allOf`. "This or null" becomes "this", with `isNullable`. */
export function flatten(schema, root, steps = { left: MOST_STEPS }) {
  if (!isObject(schema) || steps.left-- <= 0) return {};
  const options = schema.anyOf ?? schema.oneOf ?? [], others = options.filter((option) => option.type !== "null");
  const included = [target(schema.$ref, root), ...(schema.allOf ?? []), others.length === 1 && others[0]];
  const parts = [...included.map((part) => flatten(part, root, steps)), schema], whole = Object.assign({}, ...parts);
  const types = [whole.type ?? []].flat(), isChoice = others.length && others.every((option) => Object.hasOwn(option, "const"));
  return {
    ...whole,
    title: schema.title, // that of a shared definition would give several fields one label
    type: types.find((type) => type !== "null"),
    enum: isChoice ? others.map((option) => option.const) : Object.hasOwn(whole, "const") ? [whole.const] : whole.enum,
    properties: Object.assign({}, ...parts.map((part) => part.properties)),
    required: parts.flatMap((part) => (Array.isArray(part.required) ? part.required : [])),
    isNullable: types.includes("null") || others.length < options.length || parts.some((part) => part.isNullable),
  };
}
