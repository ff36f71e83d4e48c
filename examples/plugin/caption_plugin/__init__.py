"""An example plug-in: the view `gabor` and the architecture `gru`."""
