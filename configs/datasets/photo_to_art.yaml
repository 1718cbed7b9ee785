# For development: Photo-Art-50's photos to its art. TARGET and TEST are disjoint halves.
DATASETS:
  TRAIN: ("photo_art_photos",)
  TARGET: ("photo_art_art#tune",)
  TEST: ("photo_art_art#report",)
