// The files that a run's steps have saved. They are only ever downloaded.

import { queryOf } from "./api.js";
import { $, h, icon } from "./dom.js";
import { download } from "./downloads.js";
import { PagedList } from "./paged-list.js";
import { sourceOf } from "./steps.js";

const UNITS = ["B", "KiB", "MiB", "GiB"];

function formatSize(bytes) {
  const power = Math.floor(Math.log2(bytes || 1) / 10);
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${UNITS[power]}`;
}

export class Artifacts {
  #list = new PagedList($("#artifact-list"), (artifact) => this.#row(artifact), "None was saved.");

  constructor(runPath) {
    this.path = `${runPath}/artifacts`;
  }

  /** Those of the chosen step or item, or else all. The card appears once the run has any. */
  async show({ step, item }) {
    $("#artifacts h2").textContent = step === null ? "Artifacts" : `Artifacts of ${sourceOf({ step, item })}`;
    await this.#list.show(this.path, queryOf({ step, item, limit: 50 }));
    if ($("#artifact-list li")) $("#artifacts").hidden = false;
  }

  #row({ name, step, item, size, sha256 }) {
    const href = `/api/v1${this.path}/${encodeURIComponent(name)}?${queryOf({ step, item })}`;
    return h(
      "li",
      { class: "pending" },
      icon("file"),
      h("a", { class: "one-line", id: href, href, title: `${name}\nSHA-256 ${sha256}`, click: download }, name),
      h("span", { class: "detail" }, h("span", { class: "one-line" }, sourceOf({ step, item })), formatSize(size)),
    );
  }
}
