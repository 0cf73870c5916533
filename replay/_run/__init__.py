"""The lifetime of a run: loading, activating the engine, and saving."""
