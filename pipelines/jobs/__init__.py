"""The work of each command, as a function that the Python API shares."""
