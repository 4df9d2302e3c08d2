extends: paper
scales: [1]
optimiser: {name: Muon, lr0: 0.008, lrf: 0.05, momentum: 0.9, weight_decay: 0.05, warmup_steps: 20}
pretrained: {rate: 0.7, frozen_stride: 0, frozen_depthwise: true}
loss: {cls: 2, dynamic: {box: 6, cls: 2}}
ema: {window: 0.15}
augment: &strong {scale: 0.6, flipud: 0.5, transpose: 0.25, paste: 3, blur: 0, cutout: 0}
ssod:
  burn_in: 0.3
  strong: *strong
  teacher: {zooms: [1, 0.8]}
  domain: {enabled: false}
  mixpl: {mixup: false, mosaic: false}
  scout: {weight: 2, voice: 1.5}
  foundation: {advice: true}
