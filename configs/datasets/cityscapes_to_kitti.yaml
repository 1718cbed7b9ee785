# One camera to another, cars only. Only KITTI's training split has public labels, so a method that
# trains on TARGET sees the test pictures, without their labels.
DATASETS:
  TRAIN: ("cityscapes_train",)
  TARGET: ("kitti_train",)
  TEST: ("kitti_train",)
MODEL:
  CLASS_NAMES: ("car",)
SOLVER:
  MAX_ITER: 30000
  STEPS: ()
SGA:
  EPOCH: 0.3333
