"""The commands, and the jobs that join the two stages."""
