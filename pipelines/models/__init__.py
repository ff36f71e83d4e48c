"""The bundled and shared models, and captioning photos with them."""
