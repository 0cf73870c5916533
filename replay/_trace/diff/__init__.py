"""Compares two traces: what the agent now does differently, and what it was told differently."""

from replay._trace.diff.causes import Cause
from replay._trace.diff.comparison import Comparison, Side, compare
from replay._trace.diff.findings import Finding
from replay._trace.diff.requests import Sent
from replay._trace.diff.values import Steady

__all__ = ["Cause", "Comparison", "Finding", "Sent", "Side", "Steady", "compare"]
