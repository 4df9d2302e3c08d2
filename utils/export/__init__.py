"""From a checkpoint to the formats that devices run."""
