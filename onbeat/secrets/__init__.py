"""Secrets: encrypted at rest, and masked wherever they could be shown."""
