"""Captioning architectures. Each implements `interface`, and knows nothing of decoding."""
