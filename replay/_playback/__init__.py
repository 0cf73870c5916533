"""Decides what becomes of each request: replay, stub, go live, or miss. No I/O."""
