"""What the agent did, read from its traffic."""
