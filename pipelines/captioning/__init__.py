"""Captioning jobs: where features come from, and where captions go."""
