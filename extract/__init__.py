"""Stage one: images to multi-view region features."""
