"""What semi-supervision adds to the training loop."""
