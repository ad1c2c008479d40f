"""Events, and the handlers that run on them."""
