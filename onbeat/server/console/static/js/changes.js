// What differs between two sets of fields.

import { isObject } from "./schemas.js";

const sorted = (_key, value) => (isObject(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value);

/** The order of keys does not count. */
export const differs = (one, other) => JSON.stringify(one ?? null, sorted) !== JSON.stringify(other ?? null, sorted);

const linesOf = (value) => (value == null ? [] : (typeof value === "string" ? value : JSON.stringify(value, sorted, 2)).split("\n"));

/** As lines of a diff, without those that both values begin or end with. */
export function difference(title, before, after) {
  if (!differs(before, after)) return [];
  const old = linesOf(before), fresh = linesOf(after), shorter = Math.min(old.length, fresh.length);
  let start = 0, end = 0;
  while (start < shorter && old[start] === fresh[start]) start++;
  while (start + end < shorter && old.at(-1 - end) === fresh.at(-1 - end)) end++;
  const marked = (sign, lines) => lines.slice(start, lines.length - end).map((line) => sign + line);
  return [`@@ ${title}`, ...marked("-", old), ...marked("+", fresh)];
}
