"""One module per command. Each imports torch late, so that `--help` is instant."""
