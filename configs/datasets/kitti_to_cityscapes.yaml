# One camera to another, cars only.
DATASETS:
  TRAIN: ("kitti_train",)
  TARGET: ("cityscapes_train",)
  TEST: ("cityscapes_val",)
MODEL:
  CLASS_NAMES: ("car",)
SOLVER:
  MAX_ITER: 30000
  STEPS: ()
SGA:
  EPOCH: 0.3333
