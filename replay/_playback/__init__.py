"""The decision for each request: replay, stub, go live or miss. It does no I/O."""
