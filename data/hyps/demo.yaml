# The paper's method, shortened to a few minutes on the drawn field. To learn that quickly from random weights, it uses
# AdamW, larger loss gains, weaker augmentation and a longer burn-in.
extends: paper
scales: [1]
length: {epochs: 1, min_steps: 1000}
optimiser: {name: AdamW, lr0: 0.004, lrf: 0.1, momentum: 0.9, weight_decay: 0.02, warmup_steps: 50}
loss: {cls: 10, obj: 10}
ema: {window: 0.1}
augment: &gentle
  {mosaic: 1, scale: 0.3, flipud: 0.5, hsv_h: 0.015, hsv_s: 0.4, contrast: 0, grey: 0, blur: 0, cutout: 0}
ssod:
  burn_in: 0.6
  teacher: {agnostic: false}
  strong: *gentle
