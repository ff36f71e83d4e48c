"""What long jobs share: progress, signals, skipped inputs and run folders. None imports torch."""
