"""The stored case, and the way between it and a file."""
