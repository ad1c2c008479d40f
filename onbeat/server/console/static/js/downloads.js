// Links to files from the API. A refusal is told in place, where the browser would show it as a page of JSON.

import { confirmAnswers } from "./api.js";
import { complain } from "./dialog.js";
import { h } from "./dom.js";

export function download(event) {
  const { href, pathname, search } = event.currentTarget;
  event.preventDefault();
  confirmAnswers(pathname + search).then(() => h("a", { href, download: true }).click(), complain);
}
