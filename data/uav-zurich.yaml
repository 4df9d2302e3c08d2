# UAV-Zurich (Weyler et al.), laid out as UAV-Bonn is.
extends: uav-bonn.yaml
path: uav-zurich
source:
  files: [https://www.ipb.uni-bonn.de/html/projects/weyler2023ral/uav-zurich.zip]
