extends: supervised
scales: [1, 2]
length: {epochs: 15}
optimiser: {lrf: 1}
ema: {window: 0.33}
ssod:
  burn_in: 0.12
  weight: 1
  ramp: 0.05
  teacher: {fliplr: 0.5, conf_thres: 0.05, iou_thres: 0.35, agnostic: true}
  strong: {mosaic: 1, scale: 0.5, translate: 0.1, fliplr: 0.5, hsv_h: 0.03, hsv_s: 0.7, hsv_v: 0.4, contrast: 0.4, grey: 0.1, blur: 0.3, cutout: 0.7}
  assigner: {enabled: true, box_objectness: 0.99}
  thresholds: {enabled: true, low: 0.1, high: 0.6, high_floor: 0.3, reliable_ratio: 0.5}
  domain: {enabled: true, weight: 0.1}
  mixpl: {mixup: true, mosaic: true, mosaic_weight: 0.5}
