# One camera to another, cars only.
DATASETS:
  TRAIN: ("kitti_train",)
  TARGET: ("cityscapes_train",)
  TEST: ("cityscapes_val",)
MODEL:
  CLASS_NAMES: ("car",)
# The paper trains this pair with sizes/30k.
