"""On business days, load a partner's file as soon as it is there, and then report on it.

Try: onbeat dev examples/nightly
To hear of it if nothing is loaded by 07:00: onbeat handler set late alert.sh --on schedule.late
"""

import csv
from pathlib import Path

from onbeat import App

app = App()


@app.signal(
    cron="0 2 * * *",
    tz="Europe/Berlin",
    calendar="DE-BY",
    on_file="inbox/orders-*.csv",
    give_up="06:00",
    expect_by="07:00",
    input={"files": "${{ event.files }}"},
)
def load(files: list[dict]) -> dict:
    texts = (Path(file["path"]).read_text("utf-8-sig") for file in files)
    orders = [order for text in texts for order in csv.DictReader(text.splitlines())]
    return {"orders": len(orders), "cents": sum(int(order["cents"]) for order in orders)}


@app.signal(after_run="load", input={"loaded": "${{ event.upstream.load }}"})
def report(loaded: dict) -> str:
    return "{scheduled_at}: {output[orders]} orders, {output[cents]} cents".format_map(loaded)
