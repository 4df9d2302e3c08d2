# Efficient Teacher's Dense Detector: RetinaNet on ResNet-50 (Apache-2.0, trained on ImageNet), with three pyramid
# levels in place of five, separate head towers for each level, and an objectness branch.
# Open: the authors' slides don't give the anchors. Three per cell, as in YOLOv5, match their parameter and FLOP counts.
# Departure: the convolutions of the pyramid and the towers have batch norm and SiLU, like all of ours.
extends: yolov5n.yaml
width_multiple: 1.0

backbone:
  - [-1, 1, Timm, [resnet50.a1_in1k]]
  - [0, 1, Level, [8]]
  - [0, 1, Level, [16]]
  - [0, 1, Level, [32]]

head:
  - [3, 1, Conv, [256, 1, 1]] # layer 4
  - [-1, 1, nn.Upsample, [null, 2, nearest]]
  - [2, 1, Conv, [256, 1, 1]]
  - [[-1, -2], 1, Add, []] # layer 7
  - [-1, 1, nn.Upsample, [null, 2, nearest]]
  - [1, 1, Conv, [256, 1, 1]]
  - [[-1, -2], 1, Add, []]
  - [-1, 1, Conv, [256, 3, 1]] # layer 11, stride 8
  - [7, 1, Conv, [256, 3, 1]] # stride 16
  - [4, 1, Conv, [256, 3, 1]] # stride 32
  - [[11, 12, 13], 1, Towers, []]
