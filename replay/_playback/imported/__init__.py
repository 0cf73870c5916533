"""Playing a cassette that came from a tracing tool, which kept only a part of each request."""
