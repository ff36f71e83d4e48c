"""What both stages stand on: errors, files, jobs, weights and speed."""
