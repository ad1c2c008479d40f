"""Steps that run a command or a script."""
