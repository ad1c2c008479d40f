"""The other systems, each run in a process of its own. A module has the actions that its system can do:

- `fire(address, count, ticks, slack)`: the lags of `count` schedules that are due together.
- `runs(address, count, steps)`: the seconds from the first submit until the last result is stored.
- `store_daily(address, count)`, then `idle(address)` in a fresh process.
"""
