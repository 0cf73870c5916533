"""One run's lifetime, and routing each request to the run that it belongs to."""
