"""A package, so that Playwright and the event loop that it keeps running end with these tests."""
