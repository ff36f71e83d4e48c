"""The Flickr8k table of docs/results.md: each view alone, AMV, UMV, the RIC, and ensembles."""
