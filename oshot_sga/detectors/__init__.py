"""One interface to every detector: Detectron2's models, Hugging Face's, and several fused."""

from oshot_sga.detectors.detector import Detector
from oshot_sga.detectors.detectron2_model import Detectron2Detector
from oshot_sga.detectors.fusion import FusedDetector
from oshot_sga.detectors.loading import load_detector
from oshot_sga.detectors.network import NetworkDetector

__all__ = ["Detector", "Detectron2Detector", "FusedDetector", "NetworkDetector", "load_detector"]
