"""A model's files on disk, and the architectures that they can name."""
