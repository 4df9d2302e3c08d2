"""What tells a plant from the ground, and one plant from another, without a trained detector."""
