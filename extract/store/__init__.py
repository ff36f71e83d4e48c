"""The feature store, and other tools' formats of features. It needs no torch."""
