# For development: photos to photos in fog, which benchmarks/corrupt.py writes.
DATASETS:
  TRAIN: ("voc5_train",)
  TARGET: ("voc5_fog_train",)
  TEST: ("voc5_fog_val",)
