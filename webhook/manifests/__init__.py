"""Files to objects, with their lines."""
