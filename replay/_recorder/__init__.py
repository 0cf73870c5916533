"""Captures: collected on a request's path, then redacted and stored off it."""
