# COCO 2017. --labeled 1%, 2%, 5% and 10% with --fold 0 to 9 are the standard subsets of Unbiased Teacher.
# YOLOv5's weights were trained on all of COCO, so give --weights '' --cfg yolov5l.yaml.
path: coco
train: train2017 | images/train2017
val: val2017 | images/val2017
labels: [annotations/instances_train2017.json, annotations/instances_val2017.json]
folds: COCO_supervision.txt
source:
  page: https://cocodataset.org/#download
  size: 20 GB
  licence: CC BY 4.0 for the annotations, and each photo's own on Flickr
  files:
    - http://images.cocodataset.org/zips/train2017.zip
    - http://images.cocodataset.org/zips/val2017.zip
    - http://images.cocodataset.org/annotations/annotations_trainval2017.zip
    - https://raw.githubusercontent.com/facebookresearch/unbiased-teacher/6977c6f/dataseed/COCO_supervision.txt
