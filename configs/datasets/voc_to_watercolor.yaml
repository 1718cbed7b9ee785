# Photos to watercolours. As in OSHOT, a 20-class model is scored on the target's 6 classes.
DATASETS:
  TRAIN: ("voc2007_trainval", "voc2012_trainval")
  TARGET: ("watercolor_train",)
  TEST: ("watercolor_test",)
