"""Secrets and personal data."""

from replay._redaction.edits import MARKER
from replay._redaction.kinds import same_value, stand_in_pattern
from replay._redaction.redactor import Redactor, find_credentials
from replay._redaction.stand_ins import StandIns

__all__ = ["MARKER", "Redactor", "StandIns", "find_credentials", "same_value", "stand_in_pattern"]
