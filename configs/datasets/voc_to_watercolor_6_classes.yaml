# Photos to watercolours as in SGA, which trains on the target's 6 classes only.
DATASETS:
  TRAIN: ("voc2007_trainval", "voc2012_trainval")
  TARGET: ("watercolor_train",)
  TEST: ("watercolor_test",)
MODEL:
  CLASS_NAMES: ("bicycle", "bird", "car", "cat", "dog", "person")
