// What every signed-in page does.

import { handleActions } from "./actions.js";
import { $, $$ } from "./dom.js";
import { filterAsOneTypes } from "./filters.js";
import { keepLive } from "./live.js";
import "./schedule-actions.js";
import { localize, viewerZone } from "./times.js";
import { showTips } from "./tips.js";

// After Back, a browser would put old values into controls without telling the scripts that show and send them.
$$("form, input, select, textarea").forEach((element) => element.setAttribute("autocomplete", "off"));
localize(document);
$$("[data-viewer-zone]").forEach((element) => (element.textContent = viewerZone));
keepLive();
$$("[data-filters]").forEach(filterAsOneTypes);
handleActions();
showTips();

addEventListener("keydown", (event) => {
  const search = $("input[type=search]");
  if (event.key !== "/" || !search || event.target.closest?.("input, textarea, select, dialog")) return;
  event.preventDefault();
  search.focus();
});
