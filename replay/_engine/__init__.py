"""One run's traffic and its result. It holds no globals and patches nothing."""
