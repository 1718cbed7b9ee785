# For development: photos of 5 classes to people in art.
DATASETS:
  TRAIN: ("voc5_train",)
  TARGET: ("people_art_train",)
  TEST: ("people_art_val",)
