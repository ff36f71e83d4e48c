"""Captioning features with saved models, and explaining their captions."""
