"""Finding, downloading and safely loading pretrained weights."""
