# For development: photos to photos with Gaussian noise, which benchmarks/corrupt.py writes.
DATASETS:
  TRAIN: ("voc5_train",)
  TARGET: ("voc5_noise_train",)
  TEST: ("voc5_noise_val",)
