"""Schedules that come from files and crontabs."""
