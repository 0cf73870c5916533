"""The adapter for other processes: starting them inside a run, and the proxy that serves them."""
