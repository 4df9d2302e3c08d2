# Efficient Teacher's Dense Detector: RetinaNet on ResNet-50 (Apache-2.0, trained on ImageNet), with three levels in
# place of five, towers that the levels don't share, and an objectness branch.
# Open: the slides don't give its anchors. Three a cell, as in YOLOv5, make the parameters and operations that they do give.
# Departure: the pyramid's and the towers' convolutions have batch norm and SiLU, like all of ours.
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
