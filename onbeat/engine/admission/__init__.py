"""Letting runs in, under groups and throttles, and what follows when they end."""
