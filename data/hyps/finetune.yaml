# The default when --weights is a detector without a timm backbone, such as YOLOv5's from COCO. Such a model already
# localises well, and would lose that under default.yaml's optimiser, class loss gain and training on excess-green
# proposals (`scout.weight`).
extends: paper

scales: [1]
optimiser: {lrf: 0.1}
pretrained: {frozen_stride: 4}
loss: {dynamic: {enabled: true, box: 0.15, cls: 0.02, obj: 0.05}} # Larger gains erase the pretraining.
ema: {window: 0.2}
calibrate_boxes: true
box_voting: true

augment: &strong
  scale: 0.6
  close_up: 0.25
  flipud: 0.5
  transpose: 0.25
  paste: 3
  paste_rotate: 0.5
  paste_shrink: 0.3
  sharpen: 2
  noise: 0.015
  blur: 0

ssod:
  burn_in: 0.2
  strong: *strong
  teacher: {zooms: [1, 0.8]}
  scout: {voice: 1}
  labeller: {enabled: true}
  domain: {enabled: false}
