"""Training a captioner: cross-entropy first, then self-critical training."""
