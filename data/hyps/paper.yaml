# Saleh et al., "Semi-Supervised Weed Detection for Rapid Deployment and Enhanced Efficiency".
# As in its section 4.2: 8 labelled and 8 unlabelled images a step, a constant learning rate of 0.01, an EMA decay of
# 0.999, and its list of strong augmentations. "Departure" marks what differs from the paper, and "Open" marks our
# choice where the paper doesn't say.
extends: supervised

scales: [1, 2]

# Departure: the paper trains for up to 500 epochs, which takes days on a CPU. Give --epochs 500 for that.
length: {epochs: 15}

# Departure: the learning rate warms up first, to protect the pretrained weights.
optimiser: {lrf: 1}

# Departure: with a decay of 0.999 from the start, a short run's teacher would still be mostly its starting weights. So
# the EMA spans a third of the steps so far, and its decay reaches 0.999 at step 3,000. It is not reset after burn-in,
# so the first teacher is the burn-in model.
ema: {decay: 0.999, window: 0.33}

# Open: the labelled photos are strongly augmented too. Otherwise the student memorises a set as small as 8.
augment: &strong
  # Departure: not every image is a mosaic. Mosaics cut plants, and a teacher trained only on mosaics detects every leaf
  # at a photo's edge, which the student then learns.
  mosaic: 0.4
  scale: 0.8
  translate: 0.1
  fliplr: 0.5
  hsv_h: 0.03 # Open: "colour space conversion" is read as a hue shift.
  hsv_s: 0.7
  hsv_v: 0.4
  contrast: 0.4
  grey: 0.1
  blur: 0.3
  cutout: 0.7

ssod:
  burn_in: 0.12 # Open: a fraction of the run. The student fits a few photos in about 150 steps.
  weight: 1 # Open: the weight of the unlabelled loss in equation 1
  ramp: 0.05 # Departure: the weight rises from 0 over this fraction of the run, to keep training stable.
  labels_only_end: 0 # Not in the paper. The last fraction of the run uses the labelled photos alone.
  full_burn_in: false # If true, a burn-in that has no use for unlabelled photos fills its batches with labelled ones.
  restart: false # If true, the student restarts from the EMA after burn-in, with a new optimiser and schedule.

  # Departure: weak augmentation is only a horizontal flip, and mosaics are made after pseudo-labelling. So the teacher
  # sees whole plants at their real size, and equations 9 and 10 compare boxes per photo in both sets.
  # Open: NMS is class-agnostic with a low IoU threshold, so that one plant gives one box.
  # Several `zooms` turn on test-time augmentation: one view at each scale, each with another rotation, fused by box
  # voting.
  teacher: {fliplr: 0.5, conf_thres: 0.05, iou_thres: 0.35, agnostic: true, zooms: [1]}
  strong: *strong

  # Equations 4 to 6. When disabled, boxes below the high threshold are background. When enabled, those above the low
  # threshold are `soft` targets for objectness, or `ignored` regions. An uncertain box also has a box loss if its
  # objectness is above `box_objectness`. With `boxes: false`, no pseudo-label has one.
  # Departure: each term is a mean, as in YOLOv5. With the paper's sums, the background would dominate the loss.
  assigner: {enabled: true, uncertain: soft, box_objectness: 0.99, boxes: true}

  # Equations 9 and 10. When disabled, the thresholds stay at `low` and `high`.
  # Departure: they never go below `low` and `high_floor`. Otherwise a weak teacher would reach the expected count with
  # false positives. They are first estimated before any pseudo-label is used, and then at least every 2,000 photos.
  # The high threshold comes from the class `counts`, or from a Gaussian `mixture` at every step, or stays `fixed` at
  # `high`. The low threshold admits `low_ratio` times the expected count, and the high one `reliable_ratio` times.
  thresholds:
    {enabled: true, low: 0.1, high: 0.6, high_floor: 0.3, low_ratio: 1, reliable_ratio: 0.5, high_from: counts}

  # Equations 7 and 8, during burn-in.
  # Open: the loss is a mean over cells, added once a batch, while the detection loss is summed over the images.
  domain: {enabled: true, weight: 0.1}

  # Open: only half of the strongly augmented images are blended, so that the student also sees unblended unlabelled
  # photos. The one pseudo mosaic has the loss weight of one of the 8 images.
  mixpl: {mixup: true, mixup_share: 0.5, mosaic: true, mosaic_weight: 0.125}

  # Not in the paper. The scout makes excess-green proposals: boxes around patches of green. `weight` is their loss
  # weight during burn-in. `voice` is their weight in box voting afterwards, where each of the teacher's views has 1.
  # Both are scaled down when the proposals score badly on the labelled photos.
  scout: {weight: 0, voice: 0}

  # Not in the paper. The labeller is a linear probe on a frozen vision transformer from timm. It helps to classify the
  # teacher's boxes, in up to `photos` photos.
  labeller: {enabled: false, model: vit_small_patch14_dinov2.lvd142m, photos: 4000}
