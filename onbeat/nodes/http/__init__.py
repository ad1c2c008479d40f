"""Steps that make a request."""
