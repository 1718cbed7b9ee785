# Day to night, cars only. The paper's split was never released: this one has its sizes, and takes
# the two parts from different sequences.
DATASETS:
  TRAIN: ("cityscapes_train",)
  TARGET: ("detrac_night_train",)
  TEST: ("detrac_night_test",)
MODEL:
  CLASS_NAMES: ("car",)
# The paper trains this pair with sizes/30k.
