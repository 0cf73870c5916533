"""Everything that patches this process: HTTP clients, the guard and frozen functions."""
