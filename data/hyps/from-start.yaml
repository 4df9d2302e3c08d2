# The default when --weights is `plants`, another start of pretrain.py, or any other checkpoint with a timm backbone,
# such as a trained weedling-n. It already localises plants, so burn-in learns from the labels alone, and not from
# excess-green proposals, which have no classes.
extends: default

ssod:
  scout: {weight: 0}
