"""The parts of the webhook benchmark."""
