"""Turning a capture into a cassette and a test."""
