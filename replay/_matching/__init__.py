"""Classifying requests, and deciding whether two of them are the same."""
