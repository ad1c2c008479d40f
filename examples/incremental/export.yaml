# Exports the orders of each window once, however many runs fail or are missed. Try: onbeat dev examples/incremental
description: Copy new orders from orders.csv to a file per window
schedules:
  - cron: "@hourly"
    misfire: fire-once
steps:
  - run: [python3, export.py, "${{ schedule.previous.scheduled_at or '' }}", "${{ schedule.scheduled_at }}"]
