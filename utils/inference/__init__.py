"""From pixels to boxes. Only the PyTorch back end imports torch."""
