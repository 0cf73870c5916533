"""What the agent did, read from its traffic, and the assertions on it."""
