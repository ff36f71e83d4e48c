"""Plans for `caption-experiment`: the paper's tables in `paper/`, the manual's in `docs/`."""
