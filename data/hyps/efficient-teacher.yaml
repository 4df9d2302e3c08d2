# Xu et al., "Efficient Teacher: Semi-Supervised Object Detection for YOLOv5": the pseudo-label assigner and the epoch
# adaptor, which is domain adaptation during burn-in and thresholds from the labels' class counts.
# The departures that paper.yaml marks hold here too: the teacher sees whole photos, not mosaics, the run is shorter,
# the EMA decay warms up, and the thresholds have lower bounds.
# Departure: the authors' released code uses fixed thresholds and, on most datasets, no domain loss. This recipe follows
# their paper.
extends: paper

scales: [1]

ssod:
  weight: 1 # As in the authors' configurations for custom datasets. They use 3 on COCO.
  mixpl: {mixup: false, mosaic: false}
