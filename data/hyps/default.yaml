# The default, for a detector whose neck and head start at random. docs/accuracy.md has what each choice measured.
extends: paper

scales: [1]
length: {epochs: 30, min_steps: 2800}

# Muon trains the new kernels, and AdamW the rest. An ImageNet backbone has far to go before it places small plants.
optimiser: {name: Muon, lr0: 0.006, lrf: 0.05, momentum: 0.9, weight_decay: 0.05, warmup_steps: 20}
pretrained: {rate: 0.6, frozen_depthwise: true}
loss: {cls: 2, dynamic: {box: 6, cls: 2}}
ema: {window: 0.15}

# Colour is left more alone than in the paper: it is the surest sign of a plant that a new detector can learn.
augment: &strong
  {scale: 0.6, flipud: 0.5, transpose: 0.25, paste: 3, hsv_h: 0.02, hsv_s: 0.5, grey: 0, blur: 0, cutout: 0}

ssod:
  burn_in: 0.35
  weight: 2
  strong: *strong
  teacher: {conf_thres: 0.1, zooms: [1, 0.8]}
  scout: {weight: 2, voice: 1.5}
  labeller: {enabled: true}
  domain: {enabled: false}
  mixpl: {mixup: false, mosaic: false}
