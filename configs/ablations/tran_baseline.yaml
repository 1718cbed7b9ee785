# Baseline, with FULL-OSHOT's views in the last phase.
_BASE_: ../baseline.yaml
META:
  VIEWS: ("grey", "jitter")
