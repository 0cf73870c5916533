"""What changed between two cassettes, and why."""
