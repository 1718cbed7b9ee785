# Photos to clip art, 20 classes. Some papers test on all 1,000 pictures: clipart_all.
DATASETS:
  TRAIN: ("voc2007_trainval", "voc2012_trainval")
  TARGET: ("clipart_train",)
  TEST: ("clipart_test",)
