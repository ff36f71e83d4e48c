"""Writing captions with any captioner: beam search, sampling and ensembles."""
