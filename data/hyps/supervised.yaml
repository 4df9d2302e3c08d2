# Labels alone: YOLOv5's optimiser and loss, with stronger augmentation. The other recipes extend this one.
scales: [1]

# The length when no flag sets it. Epochs alone would give 8 photos almost no steps.
length: {epochs: 60, min_steps: 1500, max_steps: 100000}

optimiser:
  name: SGD # Or Adam, AdamW or Muon
  lr0: 0.01 # For a loss that is summed over the batch
  lrf: 0.01 # The last rate, as a share of lr0
  cosine: false
  momentum: 0.937
  weight_decay: 0.0005 # At 64 images a step
  warmup_steps: 100 # And at most a tenth of the run
  clip_norm: 10

# Layers with pretrained weights learn at this share of the rate. Those whose maps have at most `frozen_stride` stay as
# they are, and so may depthwise kernels. Both are the dearest to train.
pretrained: {rate: 1, frozen_stride: 0, frozen_depthwise: false}

# Gains for 640 pixels and 80 classes, which are scaled to the run's. A box fits anchors within anchor_t times its size.
# `focal` is the γ of focal loss on objectness and classes.
loss:
  box: 0.05
  cls: 0.5
  obj: 1.0
  anchor_t: 4
  focal: 0
  # Dynamic assignment has its own gains, which are not scaled. A head without anchors always uses it. Its `cost` is
  # DSLA's (soft) or Consistent-Teacher's (focal). A `guide` switches it on too, and chooses the slots; its own loss
  # reaches the detector during the `attached` share of the run.
  dynamic: {enabled: false, box: 2, cls: 1, obj: 1, cost: soft, guide: {enabled: false, attached: 0.033}}

# The average spans `window` of the steps so far, until that reaches `decay`.
ema: {decay: 0.999, window: 0.1}

# utils/batches/augment.py explains each key. A few photos are soon learnt by heart, so this is stronger than YOLOv5's,
# which is {mosaic: 1, scale: 0.5, hsv_h: 0.015} with the last four at 0.
augment:
  mosaic: 0.4
  scale: 0.8
  translate: 0.1
  fliplr: 0.5
  hsv_h: 0.03
  hsv_s: 0.7
  hsv_v: 0.4
  contrast: 0.4
  grey: 0.1
  blur: 0.3
  cutout: 0.7
