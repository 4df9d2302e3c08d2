# YOLOv5n's neck and head on a backbone from timm. `--cfg timm/NAME` is this file with that backbone.
extends: yolov5n.yaml

backbone:
  - [-1, 1, Timm, [mobilenetv4_conv_small.e2400_r224_in1k]]
  - [0, 1, Level, [8]]
  - [0, 1, Level, [16]]
  - [0, 1, Level, [32]]
  - [-1, 1, Conv, [1024, 1, 1]]
  - [-1, 1, SPPF, [1024, 5]]

head:
  - [-1, 1, Conv, [512, 1, 1]] # layer 6
  - [-1, 1, nn.Upsample, [null, 2, nearest]]
  - [[-1, 2], 1, Concat, [1]]
  - [-1, 3, C3, [512, false]]
  - [-1, 1, Conv, [256, 1, 1]] # layer 10
  - [-1, 1, nn.Upsample, [null, 2, nearest]]
  - [[-1, 1], 1, Concat, [1]]
  - [-1, 3, C3, [256, false]] # layer 13
  - [-1, 1, Conv, [256, 3, 2]]
  - [[-1, 10], 1, Concat, [1]]
  - [-1, 3, C3, [512, false]] # layer 16
  - [-1, 1, Conv, [512, 3, 2]]
  - [[-1, 6], 1, Concat, [1]]
  - [-1, 3, C3, [1024, false]] # layer 19
  - [[13, 16, 19], 1, Detect, [nc, anchors]]
