# CropAndWeed (Steininger et al., AIT): 8,034 photos, here with the 24 classes of its Fine24 variant.
path: CropAndWeed
train: images
# Where the authors' setup script moves the original files, or else where the archive has them.
labels: bboxes/CropAndWeed | bboxes
format: cropandweed
split: {group: '(ave|vwg)-(\d{4})'} # By recording session
names: [Maize, Sugar beet, Soy, Sunflower, Potato, Pea, Bean, Pumpkin, Grasses, Amaranth, Goosefoot, Knotweed,
        Corn spurry, Chickweed, Solanales, Potato weed, Chamomile, Thistle, Mercuries, Geranium, Crucifer, Poppy,
        Plantago, Labiate]
aliases:
  Maize: [1-6]
  Sugar beet: [7-12]
  Soy: [94]
  Sunflower: [24]
  Potato: [18]
  Pea: [13]
  Bean: [26, 27]
  Pumpkin: [15]
  Grasses: [31, 48, 62, 65, 68, 69, 74, 75, 81, 84, 86]
  Amaranth: [32]
  Goosefoot: [29, 33, 37, 49]
  Knotweed: [30, 44, 66, 87, 89, 91]
  Corn spurry: [61]
  Chickweed: [79]
  Solanales: [34, 41, 52]
  Potato weed: [35]
  Chamomile: [36, 78]
  Thistle: [38, 39, 71, 72, 88]
  Mercuries: [42]
  Geranium: [45, 70]
  Crucifer: [47, 51, 54, 58, 60, 80, 83, 96]
  Poppy: [22, 63, 85]
  Plantago: [56, 57, 64, 77]
  Labiate: [50, 59, 67, 76]
# 255 is vegetation that could not be identified. Ids outside the variant are plants too, so both are ignored.
ignore: [255, '*']
source:
  page: https://github.com/cropandweed/cropandweed-dataset
  size: 10.7 GB
  licence: AIT's own, for non-commercial use with citation and no redistribution
  files:
    - https://vitro-testing.com/wp-content/uploads/2022/12/cropandweed_annotations.tar
    - https://vitro-testing.com/wp-content/uploads/2022/12/cropandweed_images1of4.tar
    - https://vitro-testing.com/wp-content/uploads/2022/12/cropandweed_images2of4.tar
    - https://vitro-testing.com/wp-content/uploads/2022/12/cropandweed_images3of4.tar
    - https://vitro-testing.com/wp-content/uploads/2022/12/cropandweed_images4of4.tar
