# GrowingSoy (Steinmetz et al., arXiv 2406.00313): 1,000 video frames of soy and two weeds.
# Two tracks of one field were filmed on six days. The published split mixes neighbouring frames, so this one
# trains on one track and validates on the other.
path: GrowingSoy
train:
  - labeled/**/20221216-GX010025_*.jpg
  - labeled/**/20221221-GX010110_*.jpg
  - labeled/**/20221227-GX010170_*.jpg
  - labeled/**/20230103-GX010195_*.jpg
  - labeled/**/20230110-GX010226_*.jpg
  - labeled/**/20230114-GX010238_*.jpg
val:
  - labeled/**/20221216-GX010015_*.jpg
  - labeled/**/20221221-GX010104_*.jpg
  - labeled/**/20221227-GX010163_*.jpg
  - labeled/**/20230103-GX010189_*.jpg
  - labeled/**/20230110-GX010220_*.jpg
  - labeled/**/20230114-GX010233_*.jpg
labels: labeled/**/*.json
names: [caruru_weed, grassy_weed, soy_plant]
crops: [soy_plant]
source:
  page: https://github.com/raulsteinmetz/soy-segmentation-ds
  size: 1,000 photos of 640 pixels
  licence: MIT
  files:
    - https://github.com/raulsteinmetz/soy-segmentation-ds/archive/0047fc2258c1cff54fe2c4ed325b12c9681d25be.zip
