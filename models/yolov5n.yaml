extends: yolov5l.yaml
depth_multiple: 0.33
width_multiple: 0.25
