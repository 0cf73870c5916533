"""Counting work, so that a test of growth does not depend on the machine's speed."""

import sys


def lines_run(work, within=""):
    """Count the lines that `work` runs in modules whose name holds `within`, and other calls."""
    count = 0

    def trace(frame, event, arg):
        nonlocal count
        count += 1
        return trace if within in frame.f_globals.get("__name__", "") else None

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(before)
    return count
