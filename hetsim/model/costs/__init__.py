"""What each command costs when nothing else is running."""
