# For pretrain.py, whose --steps sets the length. docs/pretraining.md gives the reasons.
extends: supervised

optimiser: {name: Muon, lr0: 0.006, lrf: 0.03, momentum: 0.9, weight_decay: 0.05, warmup_steps: 100}
pretrained: {rate: 0.3, frozen_stride: 2, frozen_depthwise: true}
loss: {dynamic: {box: 6, cls: 1}}

augment:
  mosaic: 0.25
  scale: 0.4
  flipud: 0.5
  transpose: 0.5
  paste: 2
  paste_rotate: 0.5
  paste_shrink: 0.3
  hsv_h: 0.04
  hsv_s: 0.6
  cast: 0.2
  shadow: 0.3
  sharpen: 2
  noise: 0.02
  grey: 0.03
  blur: 0.15
  cutout: 0
