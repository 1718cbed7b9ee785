# FULL-OSHOT without the inner loop.
_BASE_: ../full_oshot.yaml
META:
  INNER_STEPS: 0
