"""Which days are closed, and what becomes of their deadlines."""
