"""Where events come from: webhooks, upstream runs and files. `accepting` hands each to the code that decides ticks."""
