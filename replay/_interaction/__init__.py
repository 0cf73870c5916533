"""Requests, responses, bodies and streams as plain data."""
