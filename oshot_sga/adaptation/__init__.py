"""Adapting to one picture at a time. Importing this fills ADAPTATION_REGISTRY."""

from oshot_sga.adaptation import nms, rotation, statistics, views  # noqa: F401
from oshot_sga.adaptation.detector import AdaptiveDetector
from oshot_sga.adaptation.method import ADAPTATION_REGISTRY, Adaptation
from oshot_sga.adaptation.predictor import AdaptivePredictor

__all__ = ["ADAPTATION_REGISTRY", "Adaptation", "AdaptiveDetector", "AdaptivePredictor"]
