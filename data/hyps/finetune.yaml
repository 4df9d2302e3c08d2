# The default when --weights is a whole detector, such as YOLOv5's from COCO. Such a model already localises well, and
# would lose that under default.yaml's optimiser, loss gains and training on excess-green proposals (`scout.weight`).
extends: default

length: {epochs: 15, min_steps: 1500}
optimiser: {name: SGD, lr0: 0.01, lrf: 0.1, momentum: 0.937, weight_decay: 0.0005, warmup_steps: 100}
pretrained: {rate: 1, frozen_stride: 4, frozen_depthwise: false}
loss: {cls: 0.5, dynamic: {enabled: true, box: 0.15, cls: 0.02, obj: 0.05}}
ema: {window: 0.2}

ssod:
  weight: 1
  scout: {weight: 0, voice: 1}
