"""Deciding deadlines, and following the runs that they start."""
