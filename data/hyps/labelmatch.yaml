# Chen et al., "Label Matching Semi-Supervised Object Detection": re-distributed thresholds. Each class gets as many
# pseudo-boxes as the labels predict, and the best fifth of them are reliable.
# Departure: it is a Faster R-CNN, and teaches an uncertain box's proposals the teacher's class probabilities. With no
# proposals, we teach its slots the teacher's objectness. Nor are uncertain boxes promoted when many proposals agree.
# Departure: it scores 10,000 photos anew every 1,000 steps. We count the boxes that training gives anyway.
# Departure: the optimiser, augmentation, burn-in and average are efficient-teacher.yaml's.
extends: efficient-teacher

ssod:
  weight: 2
  assigner: {box_objectness: 1}
  thresholds: {low: 0.05, high_floor: 0.05, reliable_ratio: 0.2}
  domain: {enabled: false}
