# Saleh et al., "Semi-Supervised Weed Detection for Rapid Deployment and Enhanced Efficiency".
# As in its section 4.2: 8 labelled and 8 unlabelled images a step, a constant rate of 0.01, an EMA of 0.999, and its
# list of strong augmentations. "Departure" marks what differs from the paper, and "Open" what it doesn't say.
extends: supervised

scales: [1, 2]

# Departure: it trains for up to 500 epochs, which is days on a CPU. Give --epochs 500 for that.
length: {epochs: 15}

# Departure: the rate warms up first, which spares the pretrained weights.
optimiser: {lrf: 1}

# Departure: at 0.999 from the start, a short run's teacher would still be mostly its starting weights. So the average
# spans a third of the steps so far, and reaches 0.999 at step 3,000. It carries on through the end of burn-in, so the
# first teacher is the burn-in model.
ema: {decay: 0.999, window: 0.33}

# Open: the student sees the labelled photos strongly augmented too, or it learns 8 of them by heart.
augment: &strong
  # Departure: not every view is a mosaic. Mosaics cut plants, and a teacher that has seen nothing else marks every leaf
  # at a photo's edge, which the student then learns.
  mosaic: 0.4
  scale: 0.8
  translate: 0.1
  fliplr: 0.5
  hsv_h: 0.03 # Open: "colour space conversion" is read as turning the hue.
  hsv_s: 0.7
  hsv_v: 0.4
  contrast: 0.4
  grey: 0.1
  blur: 0.3
  cutout: 0.7

ssod:
  burn_in: 0.12 # Open: a share of the run. A few photos are learnt in about 150 steps.
  weight: 1 # Open: of the unlabelled loss, in equation 1
  ramp: 0.05 # Departure: the weight rises over this share of the run, so the first pseudo-labels are no shock.
  restart: false # On, burn-in is a run of its own: the next starts from its average, with a new optimiser and schedule.

  # Departure: the weak view is a plain photo, perhaps mirrored, and mosaics are made after labelling. So the teacher
  # sees whole plants at their real size, and equations 9 and 10 count boxes a photo on both sides.
  # Open: suppression is strict and across classes, so that one plant gives one box.
  # With several `zooms` the teacher looks once at each, turned another way each time, and the views vote.
  teacher: {fliplr: 0.5, conf_thres: 0.05, iou_thres: 0.35, agnostic: true, zooms: [1]}
  strong: *strong

  # Equations 4 to 6. Off, boxes below the high threshold are background. On, those above the low one are `soft`
  # targets for objectness, or their ground is `ignored`. Without `boxes`, no pseudo-box teaches its position.
  # Departure: each term is a mean, as in YOLOv5. In the paper's sums the background would drown the plants.
  assigner: {enabled: true, uncertain: soft, box_objectness: 0.99, boxes: true}

  # Equations 9 and 10. Off, the thresholds stay at `low` and `high`.
  # Departure: they never go below `low` and `high_floor`, or a weak teacher would fill its quota with noise. They are
  # first estimated before any teaching, and then at least every 2,000 photos.
  # The high one comes from `counts`, or from a Gaussian `mixture` at every step, or stays `fixed` at `high`.
  thresholds: {enabled: true, low: 0.1, high: 0.6, high_floor: 0.3, reliable_ratio: 0.5, high_from: counts}

  # Equations 7 and 8, during burn-in.
  # Open: the loss is a mean over cells, added once a batch, while the detection loss is summed over the images.
  domain: {enabled: true, weight: 0.1}

  # Open: half of the strong views are blended, since a student that sees only blends never sees a clean unlabelled
  # photo. The one pseudo mosaic weighs as much as one of the 8 views.
  mixpl: {mixup: true, mixup_share: 0.5, mosaic: true, mosaic_weight: 0.125}

  # Not in the paper. The scout boxes patches of green. During burn-in they teach with this weight, and afterwards they
  # vote with this voice, against 1 for each of the teacher's views. Both shrink where they miss the labelled plants.
  scout: {weight: 0, voice: 0}

  # Not in the paper. A frozen vision transformer from timm helps to name the teacher's boxes, in up to this many photos.
  labeller: {enabled: false, model: vit_small_patch14_dinov2.lvd142m, photos: 4000}
