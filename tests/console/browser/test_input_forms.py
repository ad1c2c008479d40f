"""The forms that are made from an `input_schema`."""

import json

from playwright.sync_api import expect

from tests.console.support import press

MODELLED = """
input_schema:
  $ref: "#/$defs/Order"
  $defs:
    Size: {enum: [S, M], title: Size}
    Address: {type: object, required: [city], properties: {city: {type: string}, next: {$ref: "#/$defs/Address"}}}
    Order:
      required: [größe, note, to]
      properties:
        größe: {$ref: "#/$defs/Size"}
        note: {anyOf: [{type: string}, {type: "null"}]}
        label: {type: ["null", string]}
        count: {anyOf: [{type: integer}, {type: "null"}], default: null}
        rate: {type: number}
        to: {$ref: "#/$defs/Address"}
steps: [{sleep: 1ms}]
"""


def test_references_and_optional_values_get_fields_and_every_error_comes_at_once(page, client):
    client.workflows.set("modelled", body=MODELLED)
    page.goto("/workflows/modelled")
    press(page, "Run…")
    page.get_by_label("count").fill("many")
    press(page, "Start the run")
    for key, cause in {"größe": "required", "count": "of type integer", "to.city": "required"}.items():
        expect(page.locator(f'[data-field="input.{key}"] > .error')).to_contain_text(cause)
    expect(page.get_by_label("größe")).to_be_focused()
    page.get_by_label("größe").select_option("M")
    for key, typed in {"label": "plain words", "count": "", "rate": "2.0", "to.city": "Köln"}.items():
        page.locator(f'input[id="input.{key}"]').fill(typed)
    press(page, "Edit as JSON")
    press(page, "Edit as fields")
    press(page, "Start the run")
    page.wait_for_url("**/runs/run-*")
    sent = {"größe": "M", "note": None, "label": "plain words", "rate": 2.0, "to": {"city": "Köln"}, "count": None}
    stored = client.runs.list(workflow="modelled")[0]["input"]
    assert json.dumps(stored, sort_keys=True) == json.dumps(sent, sort_keys=True)


def test_another_version_shows_its_fields_and_keeps_a_bad_value(page, client):
    for properties in ("{shops: {type: array}}", "{shops: {type: array}, days: {type: integer}}"):
        client.workflows.set("reshaped", body=f"input_schema: {{properties: {properties}}}\nsteps: [{{run: ls}}]")
    client.workflows.publish("reshaped", 1)
    page.goto("/schedules/new?workflow=reshaped")
    page.get_by_label("shops").fill('["unfinished')
    page.locator("#version").fill("2")
    expect(page.get_by_label("days", exact=True)).to_be_visible()
    expect(page.get_by_label("shops")).to_have_value('["unfinished')
