# Xu et al., "Efficient Teacher: Semi-Supervised Object Detection for YOLOv5": the pseudo-label assigner and the epoch
# adaptor, which is domain adaptation during burn-in and thresholds from the labels' counts.
# The departures that paper.yaml marks hold here too: the teacher sees plain photos, not mosaics, the run is shorter, the
# average warms up, and the thresholds have floors.
# Departure: its released code uses fixed thresholds and, on most datasets, no domain loss. This follows its paper.
extends: paper

scales: [1]

ssod:
  weight: 1 # As in its recipes for a dataset of one's own. On COCO it has 3.
  mixpl: {mixup: false, mosaic: false}
