"""Playing a cassette that came from a tracing tool, which kept only a part of each request."""

# The media type of a frozen function's result of which only the model's view is known.
RESULT_TYPE = "text/x-tool-result"
