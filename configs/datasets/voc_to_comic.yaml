# Photos to comics. As in OSHOT, a 20-class model is scored on the target's 6 classes.
DATASETS:
  TRAIN: ("voc2007_trainval", "voc2012_trainval")
  TARGET: ("comic_train",)
  TEST: ("comic_test",)
