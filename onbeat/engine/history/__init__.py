"""Finding, describing and pruning runs."""
