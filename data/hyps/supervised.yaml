scales: [1]
length: {epochs: 60, min_steps: 1500, max_steps: 100000}
optimiser: {name: SGD, lr0: 0.01, lrf: 0.01, cosine: false, momentum: 0.937, weight_decay: 0.0005, warmup_steps: 100, clip_norm: 10}
loss: {box: 0.05, cls: 0.5, obj: 1.0, anchor_t: 4}
ema: {decay: 0.999, window: 0.1}
augment: {mosaic: 1, scale: 0.5, translate: 0.1, fliplr: 0.5, hsv_h: 0.015, hsv_s: 0.7, hsv_v: 0.4}
