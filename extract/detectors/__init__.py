"""The networks behind the detectron2 views. Importing this package does not import detectron2."""
