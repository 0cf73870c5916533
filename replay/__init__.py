"""Record an LLM agent once, replay it offline, and assert on its trace of tool calls."""
