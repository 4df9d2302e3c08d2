# For training on a GPU and detecting on a Jetson Orin: weedling-n with ResNet-18 (Apache-2.0, trained on
# ImageNet) and a neck that is twice as wide.
extends: weedling-n
width_multiple: 0.5

backbone:
  - [-1, 1, Timm, [resnet18.a1_in1k]]
  - [0, 1, Level, [4]]
  - [0, 1, Level, [8]]
  - [0, 1, Level, [16]]
  - [0, 1, Level, [32]]
