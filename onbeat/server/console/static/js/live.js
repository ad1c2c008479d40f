// Keeps a page current: asks for it again, swaps in the `data-live` regions that have changed, and says when it cannot.

import { CONSOLE_HEADERS } from "./api.js";
import { $, $$ } from "./dom.js";
import { localize, setClock } from "./times.js";

const PERIOD_MS = 3000, LONGEST_MS = 60_000;
const served = new Map($$("[data-live]").map((region) => [region.id, region.outerHTML]));
let timer, latest = 0, isPressing = false;
let wanted = null; // an address with other filters, until the server accepts it

/** One of "live", "away", "signed-out" and "gone". The window's event `connection` tells of a change. */
export let connection = "live";

function setConnection(state) {
  if (state === connection) return;
  connection = state;
  $$("[data-connection]").forEach((notice) => (notice.hidden = notice.dataset.connection !== state));
  dispatchEvent(new Event("connection"));
}

function swap(region, fresh) {
  const controls = (root) => $$("a, button, summary, [tabindex]", root);
  const identity = (control) => control.id || `${control.getAttribute("href")} ${control.ariaLabel} ${control.textContent}`;
  const focused = region.contains(document.activeElement) && identity(document.activeElement);
  const alike = (root) => controls(root).filter((control) => identity(control) === focused); // a tag is on many rows
  const place = focused && alike(region).indexOf(document.activeElement);
  const unfolded = $$("details[id][open]", region).map(({ id }) => id);
  served.set(fresh.id, fresh.outerHTML);
  $$("details[id]", fresh).forEach((details) => (details.open ||= unfolded.includes(details.id)));
  region.replaceWith(fresh);
  localize(fresh);
  if (focused) (alike(fresh)[place] ?? alike(fresh).at(-1))?.focus({ preventScroll: true });
}

function isInUse(region) {
  const selection = getSelection();
  return isPressing || (!selection.isCollapsed && selection.containsNode(region, true));
}

/** Null if neither onbeat nor its store answers in time. */
async function get(address, ms) {
  try {
    const response = await fetch(address, { headers: CONSOLE_HEADERS, signal: AbortSignal.timeout(ms) });
    return response.status < 500 ? { status: response.status, text: await response.text() } : null;
  } catch {
    return null;
  }
}

function showRefusal(message) {
  $("#refusal").hidden = !message;
  $("#refusal span").textContent = message ?? "";
  $("[data-filters]")?.closest("main > *").after($("#refusal"));
}

function show({ status, text }, gentle) {
  const page = new DOMParser().parseFromString(text, "text/html");
  if (wanted && [404, 422].includes(status)) {
    setConnection("live");
    return showRefusal($("#problem", page)?.textContent);
  }
  if (status !== Number(document.body.dataset.status)) {
    // A reload leads to the page that says what happened, but would lose what was typed.
    if (!$("main form:not([data-filters]), main textarea, dialog")) return location.reload();
    return setConnection(status === 401 ? "signed-out" : "gone");
  }
  if (wanted) history.replaceState(null, "", wanted + location.hash);
  wanted = null;
  showRefusal(null);
  setClock(page);
  for (const fresh of $$("[data-live]", page)) {
    const region = document.getElementById(fresh.id);
    if (region && served.get(fresh.id) !== fresh.outerHTML && !(gentle && isInUse(region))) swap(region, fresh);
  }
  setConnection("live");
  dispatchEvent(new Event("refreshed"));
}

/** A `gentle` refresh leaves alone what is being clicked or selected. */
export async function refresh({ gentle = false, address = wanted } = {}) {
  const turn = ++latest, began = performance.now();
  let isWaiting = true;
  wanted = address;
  clearTimeout(timer);
  // A slow page is not a frozen server, so a cheap request tells them apart.
  timer = setTimeout(async function probe() {
    const isUp = await get("/healthz", PERIOD_MS);
    if (!isWaiting || turn !== latest) return;
    if (isUp) timer = setTimeout(probe, PERIOD_MS);
    else setConnection("away");
  }, PERIOD_MS);
  const answer = await get(wanted ?? location.href, LONGEST_MS);
  isWaiting = false;
  if (turn !== latest) return;
  // A page that is slow to make is asked for less often.
  const took = answer && connection === "live" ? performance.now() - began : 0;
  refreshIn(Math.min(LONGEST_MS, Math.max(PERIOD_MS, 15 * took)));
  if (answer) show(answer, gentle);
  else setConnection("away");
}

function refreshIn(ms) {
  clearTimeout(timer);
  timer = setTimeout(() => document.hidden || refresh({ gentle: true }), ms);
}

/** Leave for another page, so that no refresh of this one gets in the way. */
export function go(address) {
  latest++;
  refreshIn(LONGEST_MS); // the viewer may choose to stay
  location.assign(address);
}

export function keepLive() {
  for (const type of ["pointerdown", "pointerup", "pointercancel"]) {
    addEventListener(type, () => (isPressing = type === "pointerdown"));
  }
  document.addEventListener("visibilitychange", () => refreshIn(0));
  addEventListener("online", () => refreshIn(0));
  addEventListener("pageshow", ({ persisted }) => persisted && location.reload()); // after Back
  refreshIn($("[data-refresh=now]") ? 0 : PERIOD_MS);
}
