"""Faster forms of a captioner's layers, which are put into a plain model from the outside."""
