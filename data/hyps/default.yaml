# The default, for a detector whose neck and head start from random weights. docs/method.md gives the reasons for each
# choice.
extends: paper

scales: [1]
length: {epochs: 30, min_steps: 2800}

# Muon trains the new convolutions, and AdamW the rest. The ImageNet backbone needs a high learning rate too, to learn
# to localise small plants.
optimiser: {name: Muon, lr0: 0.006, lrf: 0.05, momentum: 0.9, weight_decay: 0.05, warmup_steps: 20}
pretrained: {rate: 0.6, frozen_stride: 2, frozen_depthwise: true}
loss: {cls: 2, dynamic: {box: 6, cls: 2}}
ema: {window: 0.15}
calibrate_boxes: true
box_voting: true

# Colour augmentation is weaker than in the paper, because colour is the easiest cue for a new detector to learn.
augment: &strong
  scale: 0.6
  close_up: 0.25
  flipud: 0.5
  transpose: 0.25
  paste: 3
  paste_rotate: 0.5
  paste_shrink: 0.3
  hsv_h: 0.02
  hsv_s: 0.5
  sharpen: 2
  noise: 0.015
  grey: 0
  blur: 0
  cutout: 0

ssod:
  burn_in: 0.5
  full_burn_in: true
  labels_only_end: 0.1
  weight: 1.5
  strong: *strong
  teacher: {conf_thres: 0.1, zooms: [1, 1]}
  assigner: {uncertain: ignored}
  thresholds: {low_ratio: 1.5, high_floor: 0.4}
  scout: {weight: 2, voice: 1.5}
  labeller: {enabled: true}
  domain: {enabled: false}
  mixpl: {mixup: false, mosaic: false}
