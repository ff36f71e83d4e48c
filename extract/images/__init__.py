"""Finding and decoding images. Nothing here imports torch, so workers start quickly."""
