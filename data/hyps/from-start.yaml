# The default when --weights is `plants`, or another start of pretrain.py. A start already localises plants, so burn-in
# learns from the labels alone, and not from excess-green proposals, which have no classes.
extends: default

ssod:
  scout: {weight: 0}
