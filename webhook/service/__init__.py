"""What the long-running components share."""
