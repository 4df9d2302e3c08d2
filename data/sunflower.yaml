# Sunflower (Sapienza University of Rome): 500 video frames from three days. Boxes are made from its index masks.
path: sunflower
train: jesi_*/rgb
labels: jesi_*/gt
format: mask
min_area: 150
split: {group: 'jesi_\d\d_\d\d'} # By day
names: [crop, weed]
aliases: {crop: 1, weed: 2}
source:
  page: http://www.diag.uniroma1.it/~labrococo/fsd/sunflowerdatasets.html
  size: 500 photos
  licence: unknown
