// Searches the logs of many runs for what the page's address asks.

import "../console.js";
import { queryOf } from "../api.js";
import { $, h } from "../dom.js";
import { LogSearch, marked } from "../log-search.js";
import { withoutCodes } from "../log.js";
import { hashOf, sourceOf, withLinks } from "../steps.js";
import { time } from "../times.js";

const { find, pattern, since, status, workflow, schedule } = Object.fromEntries(new URLSearchParams(location.search));
let lastRun;

function rowOf(line, text) {
  const href = `/runs/${line.runId}?${queryOf({ chunk: line.cursor, line: line.text.slice(0, 200) })}${hashOf(line)}`;
  const heading = line.runId !== lastRun && h("p", { class: "found-in" }, h("span", {}, h("span", { class: "name" }, line.runName), " ", withLinks(line.runId)), time(line.at, "full"));
  lastRun = line.runId;
  return h("li", {}, heading, h("a", { href }, h("b", {}, sourceOf(line)), h("span", {}, pattern ? withoutCodes(line.text) : marked(line.text, text))));
}

if ($("#log-matches")) {
  const filters = { since: since ?? "7d", status, workflow: workflow?.trim(), tag: schedule?.trim() && `schedule:${schedule.trim()}` };
  new LogSearch($("#log-matches"), rowOf).start(find, filters, Boolean(pattern));
}
