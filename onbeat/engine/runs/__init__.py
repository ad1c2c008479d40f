"""One run: its state, how it moves, and how it is stored."""
