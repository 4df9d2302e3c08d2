# The default detector: MobileNetV4-Conv-S (Apache-2.0, trained on ImageNet), with a neck and head that start from
# random weights and are designed to learn from few photos.
# `Reach` is a stack of dilated residual blocks: the receptive field of YOLOv5's neck is too small to find a large
# plant's edges. `Points` is an anchor-free head, and `Level` takes the backbone's feature map at a stride.
depth_multiple: 1.0
width_multiple: 0.25
anchors: []

backbone:
  - [-1, 1, Timm, [mobilenetv4_conv_small.e2400_r224_in1k]]
  - [0, 1, Level, [4]]
  - [0, 1, Level, [8]]
  - [0, 1, Level, [16]]
  - [0, 1, Level, [32]]

head:
  - [-1, 1, Conv, [384, 1, 1]]
  - [-1, 1, nn.Upsample, [null, 2, nearest]]
  - [[-1, 3], 1, Concat, [1]]
  - [-1, 1, Conv, [256, 1, 1]]
  - [-1, 1, Reach, [1, 2, 4, 1]] # layer 9, stride 16
  - [-1, 1, nn.Upsample, [null, 2, nearest]]
  - [1, 1, Conv, [128, 3, 2]] # Finer detail, for seedlings
  - [[-1, -2, 2], 1, Concat, [1]]
  - [-1, 1, Conv, [192, 1, 1]]
  - [-1, 1, Reach, [1, 1, 2, 1]] # layer 14, stride 8
  - [9, 1, Conv, [384, 3, 2]]
  - [-1, 1, Reach, [2, 1]] # layer 16, stride 32
  - [[14, 9, 16], 1, Points, []]
