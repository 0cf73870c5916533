"""Running an agent repeatedly against a cassette, and judging the outcomes.

`experiment.py` says what an experiment is, and how to add one.
"""
