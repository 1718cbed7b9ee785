# One camera to another, cars only. Only KITTI's training split has public labels, so a method that
# trains on TARGET sees the test pictures, without their labels.
DATASETS:
  TRAIN: ("cityscapes_train",)
  TARGET: ("kitti_train",)
  TEST: ("kitti_train",)
MODEL:
  CLASS_NAMES: ("car",)
# The paper trains this pair with sizes/30k.
