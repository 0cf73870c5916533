"""Secrets and personal data."""

from replay._redaction.redactor import MARKER, Redactor

__all__ = ["MARKER", "Redactor"]
