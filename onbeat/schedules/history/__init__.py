"""Describing and pruning schedules and their ticks."""
