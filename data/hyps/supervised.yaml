# Labels alone: YOLOv5's optimiser and loss, with stronger augmentation. The other recipes extend this one.
scales: [1]

# The length when no flag sets it. Epochs alone would give 8 photos almost no steps.
# `cpu_steps` caps a run on a CPU that chose its scale, took it from a checkpoint or has --window. It counts FP32 steps
# of 16 images of 256 pixels.
length: {epochs: 60, min_steps: 1500, max_steps: 100000, cpu_steps: 1200}

# If true, a constant that is fitted to the labelled photos is added to the model's boxes.
calibrate_boxes: false
# If true, each box that NMS keeps becomes the mean of the predictions that agree with it, whenever the model is run.
box_voting: false

optimiser:
  name: SGD # Or Adam, AdamW or Muon
  lr0: 0.01 # For a loss that is summed over the batch
  lrf: 0.01 # The final learning rate, as a fraction of lr0
  cosine: false
  momentum: 0.937
  weight_decay: 0.0005 # At 64 images a step
  warmup_steps: 100 # And at most a tenth of the run
  clip_norm: 10

# Layers with pretrained weights train at `rate` times the learning rate. Those with a stride of at most `frozen_stride`
# are frozen, and with `frozen_depthwise` so are depthwise convolutions. Both kinds are the slowest to train.
pretrained: {rate: 1, frozen_stride: 0, frozen_depthwise: false}

# Loss gains for 640 pixels and 80 classes, which are scaled to the run's. A box matches the anchors whose sides are
# within a factor of `anchor_t` of its own. `focal` is the γ of focal loss on objectness and classes.
loss:
  box: 0.05
  cls: 0.5
  obj: 1.0
  anchor_t: 4
  focal: 0
  # Dynamic assignment has its own gains, which are not scaled. An anchor-free head always uses it. Its `cost` is DSLA's
  # (soft) or Consistent-Teacher's (focal). `guide` adds a guidance head, whose predictions choose the priors, and turns
  # dynamic assignment on. That head's gradients reach the detector during the first `attached` fraction of the run.
  dynamic: {enabled: false, box: 2, cls: 1, obj: 1, cost: soft, guide: {enabled: false, attached: 0.033}}

# The EMA spans this `window` fraction of the steps so far, until its decay reaches `decay`.
ema: {decay: 0.999, window: 0.1}

# utils/batches/augment.py explains each key. A few photos are quickly overfitted, so this is stronger than YOLOv5's
# augmentation, which is {mosaic: 1, scale: 0.5, hsv_h: 0.015} with the last four at 0.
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
