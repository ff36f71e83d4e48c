"""The recipe of `general`, and the results on COCO."""
