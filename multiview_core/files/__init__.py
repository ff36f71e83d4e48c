"""Reading and writing files: text, tars, image keys and atomic writes. No module imports torch."""
