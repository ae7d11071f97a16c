"""What is in force in a cluster, and undoing it."""
