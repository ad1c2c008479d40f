// Keeps a page current: asks for it again, and swaps in the `data-live` regions that have changed.

import { CONSOLE_HEADERS } from "./api.js";
import { $, $$, debounced } from "./dom.js";
import { localize, setClock } from "./times.js";

const PERIOD_MS = 3000;
const served = new Map($$("[data-live]").map((region) => [region.id, region.outerHTML]));
let timer, latest = 0, isPressing = false;

function swap(fresh) {
  const region = document.getElementById(fresh.id);
  const controls = (root) => $$("a, button, [tabindex]", root);
  const identity = (control) => control.id || `${control.getAttribute("href")} ${control.ariaLabel} ${control.textContent}`;
  const focused = region.contains(document.activeElement) && identity(document.activeElement);
  const alike = (root) => controls(root).filter((control) => identity(control) === focused); // a tag is on many rows
  const place = focused && alike(region).indexOf(document.activeElement);
  served.set(fresh.id, fresh.outerHTML);
  region.replaceWith(fresh);
  localize(fresh);
  if (focused) (alike(fresh)[place] ?? alike(fresh).at(-1))?.focus({ preventScroll: true });
}

function isInUse(id) {
  const selection = getSelection();
  return isPressing || (!selection.isCollapsed && selection.containsNode(document.getElementById(id), true));
}

async function fetchPage() {
  try {
    const response = await fetch(location.href, { headers: { ...CONSOLE_HEADERS, Accept: "text/html" } });
    return response.status < 500 ? { isGone: response.redirected || !response.ok, text: await response.text() } : null;
  } catch {
    return null;
  }
}

/** A `gentle` refresh leaves alone what is being clicked or selected. */
export async function refresh({ gentle = false } = {}) {
  const turn = ++latest, began = performance.now();
  clearTimeout(timer);
  const answer = await fetchPage();
  if (turn !== latest) return;
  if (answer?.isGone) return location.reload(); // signed out, or deleted: the page itself says which
  $("#offline").hidden = Boolean(answer);
  if (answer) {
    const page = new DOMParser().parseFromString(answer.text, "text/html");
    setClock(page);
    for (const fresh of $$("[data-live]", page)) {
      if (served.get(fresh.id) !== fresh.outerHTML && !(gentle && isInUse(fresh.id))) swap(fresh);
    }
  }
  // A page that is slow to make is asked for less often.
  refreshIn(Math.min(60_000, Math.max(PERIOD_MS, 15 * (performance.now() - began))));
}

function refreshIn(ms) {
  clearTimeout(timer);
  if ($("[data-refresh]")) timer = setTimeout(() => document.hidden || refresh({ gentle: true }), ms);
}

/** Leave for another page, so that no refresh of this one gets in the way. */
export function go(address) {
  latest++;
  clearTimeout(timer);
  location.assign(address);
}

function filterAsOneTypes(form) {
  const apply = () => {
    const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value)).toString();
    history.replaceState(null, "", location.pathname + (query && `?${query}`));
    refresh();
  };
  form.addEventListener("input", debounced(apply, 200));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    apply();
  });
}

export function keepLive() {
  $$("[data-filters]").forEach(filterAsOneTypes);
  for (const type of ["pointerdown", "pointerup", "pointercancel"]) {
    addEventListener(type, () => (isPressing = type === "pointerdown"));
  }
  document.addEventListener("visibilitychange", () => refreshIn(0));
  addEventListener("pageshow", ({ persisted }) => persisted && location.reload()); // after Back
  refreshIn($("[data-refresh=now]") ? 0 : PERIOD_MS);
}
