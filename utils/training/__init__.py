"""The one training loop, and what labels alone need."""
