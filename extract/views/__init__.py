"""Views: the models that turn an image into regions."""
