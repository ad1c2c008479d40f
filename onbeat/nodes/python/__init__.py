"""Steps that call Python, in warm processes."""
