"""`caption-experiment`: reading a plan, running it, estimating its cost, and its table."""
