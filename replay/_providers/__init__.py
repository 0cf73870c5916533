"""The wire format of each model API, read into neutral prompts and replies."""
