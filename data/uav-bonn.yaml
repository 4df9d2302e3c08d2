# UAV-Bonn (Weyler et al.): sugar beet from a drone. Boxes are made from its index masks.
path: uav-bonn
train: split.yaml#train
val: split.yaml#valid
test: split.yaml#test
labels: annotations
format: mask
min_area: 150
names: [crop, weed]
aliases: {crop: [1, 10], weed: [2, 20]}
source:
  page: https://github.com/PRBonn/DG-CWS
  size: 0.8 GB
  licence: not stated; its code is CC BY-NC 4.0
  files: [https://www.ipb.uni-bonn.de/html/projects/weyler2023ral/uav-bonn.zip]
