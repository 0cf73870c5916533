"""Secrets and personal data."""

from replay._redaction.edits import MARKER
from replay._redaction.kinds import same_value, stand_in_pattern
from replay._redaction.redactor import Redactor, find_credentials

__all__ = ["MARKER", "Redactor", "find_credentials", "same_value", "stand_in_pattern"]
