"""spray.py: from frames to timed valve commands. It needs no PyTorch."""
