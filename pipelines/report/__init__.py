"""The HTML report: photos, their captions, attention and learning curves in one file."""
