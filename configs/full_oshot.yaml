# FULL-OSHOT: OSHOT, whose last phase meta-trains on two views of each picture (Algorithm 1).
_BASE_: oshot.yaml
META:
  VIEWS: ("grey", "jitter")
  INNER_STEPS: 5
  SECOND_ORDER: True
