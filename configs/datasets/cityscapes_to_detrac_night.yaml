# Day to night, cars only. The paper's split was never released: this one has its sizes, and takes
# the two parts from different sequences.
DATASETS:
  TRAIN: ("cityscapes_train",)
  TARGET: ("detrac_night_train",)
  TEST: ("detrac_night_test",)
MODEL:
  CLASS_NAMES: ("car",)
SOLVER:
  MAX_ITER: 30000
  STEPS: ()
SGA:
  EPOCH: 0.3333
