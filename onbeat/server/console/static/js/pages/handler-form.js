// The form for a new or an edited handler.

import "../console.js";
import { Refusal, parseJson } from "../api.js";
import { BodyFields } from "../body-fields.js";
import { saveOnSubmit } from "../definition-form.js";
import { $, $$ } from "../dom.js";
import { setTypingAside } from "../fields.js";

const form = $("form"), fields = form.elements, typeAgain = setTypingAside(form);
const { stored, schemas } = parseJson($("#handler").dataset.page);
const body = new BodyFields(form, stored, schemas, '#!/bin/sh\necho "$ONBEAT_EVENT"\n');
const listed = (value) => [value ?? []].flat();

function read() {
  const reach = fields.reach.value, run = body.readRun(), ticked = $$("[name=on]:checked").map(({ value }) => value);
  const schedule = fields.schedule.value.split("\n").map((line) => line.trim()).filter(Boolean);
  if (!ticked.length) throw new Refusal("choose at least one event", { field: "on" });
  if (reach === "schedule" && !schedule.length) throw new Refusal("name at least one schedule", { field: "schedule" });
  if (ticked.includes("schedule.tick") && !reach) throw new Refusal("say whose ticks it takes over", { field: "reach" });
  return {
    // The first event is the one that Test sends, so the stored order stays.
    on: [...new Set([...listed(stored?.on).filter((name) => ticked.includes(name)), ...ticked])],
    condition: fields.condition.value.trim() || null,
    schedule: reach === "schedule" ? schedule.map((label) => Object.keys(stored?.schedules ?? {}).find((id) => stored.schedules[id] === label) ?? label) : null,
    scheduleTag: reach === "scheduleTag" ? fields.scheduleTag.value : null,
    allSchedules: reach === "allSchedules",
    folder: "version" in run ? null : (stored?.folder ?? null),
    ...run,
  };
}

const asRequest = (record) => ({ ...record, on: listed(record.on), schedule: record.scheduleId && listed(record.scheduleId) });

fields.reach.addEventListener("input", () => $$("[data-reach]").forEach((part) => (part.hidden = part.dataset.reach !== fields.reach.value)));
saveOnSubmit(form, { read, report: (error) => body.report(error), asRequest });
typeAgain();
