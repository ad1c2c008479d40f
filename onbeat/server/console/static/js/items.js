// The items of a for_each: its progress, and a list by value with the failed ones first.

import { queryOf } from "./api.js";
import { $, $$, clipped, debounced, h, icon, put } from "./dom.js";
import { PagedList } from "./paged-list.js";
import { TONES, itemTotals, labelOf, tookOf, withLinks } from "./steps.js";

const PAGE = 50;

export const valueOf = ({ value }) => clipped(typeof value === "string" && value.trim() ? value : JSON.stringify(value), 200);

export const itemsPath = (runPath, step) => `${runPath}/steps/${encodeURIComponent(step)}/items`;

export class Items {
  #list = new PagedList($("#item-list"), (item) => this.#row(item), "No item matches.");
  #step = null;
  #chosen = null;

  /** `onChoose` gets the step's id and the item's position. */
  constructor(runPath, onChoose) {
    Object.assign(this, { runPath, onChoose });
    $("#items .filters").addEventListener("input", debounced(() => this.#load(), 200));
  }

  show(step, chosen) {
    if (step?.id !== this.#step?.id) {
      $$("#items .filters > *").forEach((control) => (control.value = ""));
      put($("#item-list"));
    }
    this.#step = step;
    this.#chosen = chosen;
    $("#items").hidden = !step;
    if (!step) return;
    const { ended, total } = itemTotals(step), { failed } = step.itemCounts;
    const statuses = Object.keys(TONES).filter((status) => step.itemCounts[status]);
    $("#items h2").textContent = `Items of ${labelOf(step)}`;
    $("#item-progress").textContent = `${ended.toLocaleString()} of ${total.toLocaleString()} ended${failed ? `, ${failed.toLocaleString()} failed` : ""}`;
    put($("#items .progress"), statuses.map((status) => h("i", { class: TONES[status], title: `${step.itemCounts[status]} ${status}`, style: { flexGrow: step.itemCounts[status] } })));
    $$("#item-list [aria-pressed]").forEach((button) => (button.ariaPressed = button.id === `item-${chosen}`));
    return this.#load();
  }

  #load() {
    const query = queryOf({ failedFirst: true, q: $("#item-search").value.trim(), status: $("#item-status").value, limit: PAGE, valueLimit: 1000 });
    return this.#step && this.#list.show(itemsPath(this.runPath, this.#step.id), query);
  }

  #row(item) {
    const step = this.#step.id, tone = TONES[item.status];
    const choice = { class: "link name one-line", id: `item-${item.item}`, "aria-pressed": `${item.item === this.#chosen}`, click: () => this.onChoose(step, item.item) };
    return h(
      "li",
      { class: tone },
      icon(tone),
      h("button", { ...choice, "aria-label": `${valueOf(item)}, ${item.status}` }, valueOf(item)),
      h("span", { class: "detail" }, item.childRunId && h("a", { id: `child-${item.item}`, href: `/runs/${item.childRunId}` }, "Child run"), (item.finishedAt && tookOf(item)) || item.status),
      item.error && h("p", { class: "reason" }, withLinks(clipped(item.error, 300))),
    );
  }
}
