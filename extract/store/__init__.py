"""The feature store, and the few foundations that both stages share. It needs no torch."""
