// A month of a schedule's coming fires and closed days, from the `days` of a preview.

import { $, h, put } from "./dom.js";

const DAY_MS = 86_400_000, A_MONDAY = Date.UTC(2024, 0, 1);
const worded = (at, parts, timeZone = "UTC") => new Intl.DateTimeFormat([], { ...parts, timeZone }).format(new Date(at));
const compact = new Intl.NumberFormat([], { notation: "compact", maximumFractionDigits: 0 });

function clock(at, zone) {
  try {
    return worded(at, { hour: "2-digit", minute: "2-digit", hourCycle: "h23" }, zone);
  } catch {
    return "•"; // a zone that is newer than the browser
  }
}

function cell({ date, fires, first, skipped, closed }, zone) {
  const facts = [
    fires && (fires === 1 ? `fires at ${clock(first, zone)}` : `${fires.toLocaleString()} fires, from ${clock(first, zone)}`),
    skipped && `${skipped.toLocaleString()} skipped by hand`,
    closed && `closed: ${closed}`,
  ];
  const title = [worded(date, { dateStyle: "full" }), ...facts].filter(Boolean).join(", ");
  const mark = fires > 1 ? `×${compact.format(fires)}` : fires ? clock(first, zone) : skipped && "skip";
  const looks = [fires && "fires", skipped && "passed-over", closed && "closed"].filter(Boolean).join(" ");
  const day = String(Number(date.slice(-2)));
  return h("li", { class: looks, title, "aria-label": title, "data-date": date }, day, mark && h("small", {}, mark));
}

export class Month {
  /** What to ask a preview for. */
  wanted = "next";
  #shown;

  /** `reload` is called when another month is wanted. */
  constructor(root, reload) {
    const turn = (step) => {
      this.#shown = new Date(Date.UTC(this.#shown.getUTCFullYear(), this.#shown.getUTCMonth() + step));
      this.wanted = this.#shown.toISOString().slice(0, 7);
      reload();
    };
    const button = (label, step, sign) => h("button", { class: "button", type: "button", "aria-label": label, click: () => turn(step) }, sign);
    const weekdays = Array.from({ length: 7 }, (_, index) => h("span", {}, worded(A_MONDAY + index * DAY_MS, { weekday: "short" })));
    this.root = put(
      root,
      h("header", {}, h("div", { "aria-live": "polite" }), button("Previous month", -1, "‹"), button("Next month", 1, "›")),
      h("div", { class: "weekdays", "aria-hidden": "true" }, weekdays),
      h("ol", { class: "days" }),
      h("ul", { class: "detail" }),
    );
  }

  /** Without a preview it is hidden. */
  show(preview) {
    this.root.hidden = !preview;
    if (!preview) return;
    const { days } = preview, zone = preview.timezone ?? "UTC";
    this.#shown = new Date(days[0].date);
    put($("header div", this.root), h("b", {}, worded(this.#shown, { month: "long", year: "numeric" })), h("p", { class: "detail" }, `Days and times in ${zone}`));
    const cells = days.map((day) => cell(day, zone));
    cells[0].style.gridColumnStart = ((this.#shown.getUTCDay() + 6) % 7) + 1;
    put($("ol", this.root), cells);
    const closures = [...Map.groupBy(days.filter(({ closed }) => closed), ({ closed }) => closed)].filter(([why]) => why !== "weekend");
    const dates = (closed) => `${closed.map(({ date }) => Number(date.slice(-2))).join(", ")} ${worded(this.#shown, { month: "short" })}`;
    const key = days.some(({ closed }) => closed) && h("li", {}, h("i", { class: "closed" }), "Closed");
    put($("ul", this.root), key, closures.map(([why, closed]) => h("li", {}, `${dates(closed)}: ${why}`)));
  }
}
