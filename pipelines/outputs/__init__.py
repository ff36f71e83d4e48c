"""The files that captions are written to."""
