// Times in the viewer's zone, with the schedule's own zone at hand.

import { $$, h } from "./dom.js";

export const viewerZone = Intl.DateTimeFormat().resolvedOptions().timeZone;

const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const FULL = { month: "short", day: "numeric", ...CLOCK, second: "2-digit" };
const PARTS = {
  day: { weekday: "short", ...CLOCK },
  full: FULL,
  date: { weekday: "short", year: "numeric", month: "short", day: "numeric" },
  fire: { weekday: "short", ...FULL },
  exact: { weekday: "short", year: "numeric", ...FULL },
};
const UNITS = [["d", 86_400_000], ["h", 3_600_000], ["m", 60_000], ["s", 1000]];
const formats = new Map();

// "in 4m" must not depend on the viewer's clock being right.
let skew = 0;
export const now = () => Date.now() + skew;
export const setClock = (page) => (skew = Number(page.body.dataset.now) - Date.now());

export function formatTime(at, style, timeZone = viewerZone) {
  const isFar = Math.abs(at - now()) > 180 * 86_400_000 && "month" in PARTS[style];
  const key = `${style} ${timeZone} ${isFar}`;
  if (!formats.has(key)) {
    formats.set(key, new Intl.DateTimeFormat([], { ...PARTS[style], ...(isFar && { year: "numeric" }), timeZone }));
  }
  return formats.get(key).format(at);
}

/** The time in `zone`, or nothing if the viewer's clock reads the same. */
export function inOwnZone(at, zone, style = "full") {
  try {
    const there = zone && formatTime(at, style, zone);
    return there && there !== formatTime(at, style) ? `${there} ${zone}` : "";
  } catch {
    return ""; // a zone that is newer than the browser
  }
}

export function formatDuration(ms) {
  if (ms < 1000) return `${Math.max(0, Math.round(ms))}ms`;
  if (ms < 60_000) return `${Math.round(ms / 100) / 10}s`;
  const first = UNITS.findIndex(([, size]) => ms >= size);
  return UNITS.slice(first, first + 2)
    .map(([unit, size], index) => [Math.floor((index ? ms % UNITS[first][1] : ms) / size), unit])
    .flatMap(([count, unit]) => (count ? [count + unit] : []))
    .join(" ");
}

/** In one unit, to the nearest. */
function roughly(ms) {
  const [unit, size] = UNITS.find(([unit, size]) => ms >= (unit === "d" ? 2 : 0.99) * size) ?? UNITS.at(-1);
  return `${Math.max(0, Math.round(ms / size))}${unit}`;
}

const MOVING = {
  relative: (away) => (Math.abs(away) < 1000 ? "now" : away > 0 ? `in ${roughly(away)}` : `${roughly(-away)} ago`),
  age: (away) => roughly(-away),
  elapsed: (away) => formatDuration(Math.max(1000, Math.floor(-away / 1000) * 1000)),
};

function write(element) {
  const { style, zone, time } = element.dataset;
  const at = Date.parse(time ?? element.dateTime);
  if (Number.isNaN(at)) return element;
  const text = MOVING[style]?.(at - now()) ?? (style === "own" ? inOwnZone(at, zone) : formatTime(at, style, style === "date" ? "UTC" : viewerZone));
  if (element.textContent !== text) element.textContent = text;
  if (!time) element.title ||= `${formatTime(at, "exact")} ${viewerZone}\n${inOwnZone(at, zone, "exact")}`.trim();
  return element;
}

/** Text that only looks like a time stays as it is. */
export const time = (iso, style, zone) => write(h("time", { datetime: iso, "data-style": style, "data-zone": zone }, iso));

export const localize = (root) => $$("[data-style]", root).forEach(write);

setClock(document);
setInterval(() => $$(Object.keys(MOVING).map((style) => `[data-style=${style}]`).join()).forEach(write), 1000);
