"""Following the ground, and the plants on it, from frame to frame. It needs no PyTorch."""
