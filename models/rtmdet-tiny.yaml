# RTMDet-tiny (Lyu et al., 2022): no anchors and no objectness. It starts from random weights.
# Departure: the first two layers are 16 wide, not 12, since widths are multiples of 8.
# Departure: the distance to a box's edge is a squared sigmoid, as in weedling-n, and so at most 16 cells.
depth_multiple: 0.167
width_multiple: 0.375
anchors: []

# CSPNeXt's arguments are the width, whether its bottlenecks are residual, and whether it has channel attention.
backbone:
  - [-1, 1, Conv, [32, 3, 2]]
  - [-1, 1, Conv, [32, 3, 1]]
  - [-1, 1, Conv, [64, 3, 1]]
  - [-1, 1, Conv, [128, 3, 2]]
  - [-1, 3, CSPNeXt, [128]]
  - [-1, 1, Conv, [256, 3, 2]]
  - [-1, 6, CSPNeXt, [256]] # layer 6, stride 8
  - [-1, 1, Conv, [512, 3, 2]]
  - [-1, 6, CSPNeXt, [512]] # layer 8, stride 16
  - [-1, 1, Conv, [1024, 3, 2]]
  - [-1, 1, SPPF, [1024, 5]]
  - [-1, 3, CSPNeXt, [1024, false]]

head:
  - [-1, 1, Conv, [512, 1, 1]] # layer 12
  - [-1, 1, nn.Upsample, [null, 2, nearest]]
  - [[-1, 8], 1, Concat, [1]]
  - [-1, 3, CSPNeXt, [512, false, false]]
  - [-1, 1, Conv, [256, 1, 1]] # layer 16
  - [-1, 1, nn.Upsample, [null, 2, nearest]]
  - [[-1, 6], 1, Concat, [1]]
  - [-1, 3, CSPNeXt, [256, false, false]] # layer 19
  - [-1, 1, Conv, [256, 3, 2]]
  - [[-1, 16], 1, Concat, [1]]
  - [-1, 3, CSPNeXt, [512, false, false]] # layer 22
  - [-1, 1, Conv, [512, 3, 2]]
  - [[-1, 12], 1, Concat, [1]]
  - [-1, 3, CSPNeXt, [1024, false, false]] # layer 25
  - [19, 1, Conv, [256, 3, 1]]
  - [22, 1, Conv, [256, 3, 1]]
  - [25, 1, Conv, [256, 3, 1]]
  - [[26, 27, 28], 1, SharedTowers, []]
