# Photos to social media pictures of shared bicycles. There is only a test split, so a method that
# trains on TARGET sees the test pictures, without their labels.
DATASETS:
  TRAIN: ("voc2007_trainval", "voc2012_trainval")
  TARGET: ("social_bikes_test",)
  TEST: ("social_bikes_test",)
