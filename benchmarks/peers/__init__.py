"""The other systems, each run in a process of its own. A module has the actions that its system can do:

- `fire(address, count, ticks, slack)`: the lags of `count` schedules that are due together.
- `runs(address, count, steps)`: the seconds from the first submit until the last result is stored.
- `singles(address, seconds)`: runs finished a second, while 16 callers each submit one at a time.
- `trip(address, seconds)`: the median milliseconds from a submit to its result.
- `store_daily(address, count)`, then `idle(address)` in a fresh process.
"""
