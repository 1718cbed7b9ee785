# For development: photos to photos with low contrast, which benchmarks/corrupt.py writes.
DATASETS:
  TRAIN: ("voc5_train",)
  TARGET: ("voc5_contrast_train",)
  TEST: ("voc5_contrast_val",)
