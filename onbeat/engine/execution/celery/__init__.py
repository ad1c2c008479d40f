"""Steps on a Celery fleet.

A message is only an offer that names a ready step. The worker that gets it claims the step in the database, under
its own lease, and executes it as any worker does. So the broker may lose, repeat or delay messages without harm.
"""
