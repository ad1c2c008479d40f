"""Writes the orders placed after START and up to END to out/END.csv. An empty START means from the beginning."""

import csv
import sys
from datetime import datetime
from pathlib import Path


def instant(text):
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


def is_in_window(placed_at, start, end):
    return (not start or instant(start) < instant(placed_at)) and instant(placed_at) <= instant(end)


start, end = sys.argv[1:]
with open("orders.csv", newline="") as source:
    orders = [order for order in csv.reader(source) if is_in_window(order[1], start, end)]

# The file appears whole or not at all, and a second run of one deadline replaces it.
Path("out").mkdir(exist_ok=True)
draft = Path("out", f"{end}.partial")
with draft.open("w", newline="") as target:
    csv.writer(target).writerows(orders)
draft.replace(draft.with_suffix(".csv"))
print(f"{len(orders)} orders from {start or 'the beginning'} to {end}")
