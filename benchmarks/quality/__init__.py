"""The Flickr8k table of docs/results.md: every view alone, AMV, UMV, and an ensemble."""
