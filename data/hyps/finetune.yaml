# The default when --weights is a whole detector, such as YOLOv5's from COCO. That already knows where an object ends,
# and default.yaml's optimiser, class gain and lessons from the scout would each make it forget.
extends: paper

scales: [1]
optimiser: {lrf: 0.1}
pretrained: {frozen_stride: 4}
loss: {dynamic: {enabled: true, box: 0.15, cls: 0.02, obj: 0.05}} # Larger gains undo the starting weights.
ema: {window: 0.2}

augment: &strong {scale: 0.6, flipud: 0.5, transpose: 0.25, paste: 3, blur: 0}

ssod:
  burn_in: 0.2
  strong: *strong
  teacher: {zooms: [1, 0.8]}
  scout: {voice: 1}
  labeller: {enabled: true}
  domain: {enabled: false}
