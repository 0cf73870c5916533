"""Rendering for the terminal, Markdown, JSON and HTML."""
