"""What a command or a worker sets for its whole process. The Python API sets none of it."""
