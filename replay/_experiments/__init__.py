"""Running an agent repeatedly against a cassette, and judging the outcomes."""
