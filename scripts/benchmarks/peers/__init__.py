"""Adapters for the peer libraries. Each runs in a subprocess with a separate virtual environment."""
