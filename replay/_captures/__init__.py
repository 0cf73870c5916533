"""Captures: recorded in production, stored and searched."""
