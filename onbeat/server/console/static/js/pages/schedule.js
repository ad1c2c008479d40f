// A schedule's page. Its month is drawn again when anything changes that decides its fires.

import "../console.js";
import { api } from "../api.js";
import { $ } from "../dom.js";
import { Month } from "../month.js";

const month = new Month($("#month"), load);
let drawnFor, turn = 0;

async function load() {
  const { id, plan } = $("#summary").dataset, mine = ++turn;
  $("#coming").hidden = !plan;
  const preview = plan && (await api("POST", `/schedules/${id}/preview`, { n: 1, month: month.wanted }).catch(() => null));
  if (mine !== turn) return;
  drawnFor = preview === null ? null : plan;
  if (preview) month.show(preview);
}

addEventListener("refreshed", () => $("#summary").dataset.plan !== drawnFor && load());
load();
