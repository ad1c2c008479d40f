"""The kinds of step. Each is one class in one file, and is listed in `registry`."""
