"""Stage two: captioning models, their training, decoding and scoring."""
