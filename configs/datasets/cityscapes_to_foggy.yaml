# Clear streets to the same streets in the densest fog, 8 classes.
DATASETS:
  TRAIN: ("cityscapes_train",)
  TARGET: ("foggy_cityscapes_0.02_train",)
  TEST: ("foggy_cityscapes_0.02_val",)
