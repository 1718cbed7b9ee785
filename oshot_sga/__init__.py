"""Cross-domain object detection for Detectron2. Importing it fills the registries."""

from oshot_sga.utils import versions  # noqa: F401

# isort: split
from oshot_sga.adaptation import (
    ADAPTATION_REGISTRY,
    Adaptation,
    AdaptiveDetector,
    AdaptivePredictor,
)
from oshot_sga.checkpoint import load_config
from oshot_sga.config import add_oshot_sga_config
from oshot_sga.data import register_dataset
from oshot_sga.data.loader import build_train_loader
from oshot_sga.detectors import Detector, load_detector
from oshot_sga.engine import EMAHook, ProgressiveSamplingHook, Trainer
from oshot_sga.evaluation import CrossDomainEvaluator, TIDEEvaluator
from oshot_sga.modeling import (
    SGARCNN,
    CrossDomainRCNN,
    CrossDomainRes5ROIHeads,
    RotationHead,
    RotationRCNN,
    RotationSGARCNN,
    StageAligner,
)
from oshot_sga.utils.errors import UserError
from oshot_sga.workflows.adapt import adapt

__all__ = [
    "ADAPTATION_REGISTRY",
    "SGARCNN",
    "Adaptation",
    "AdaptiveDetector",
    "AdaptivePredictor",
    "CrossDomainEvaluator",
    "CrossDomainRCNN",
    "CrossDomainRes5ROIHeads",
    "Detector",
    "EMAHook",
    "ProgressiveSamplingHook",
    "RotationHead",
    "RotationRCNN",
    "RotationSGARCNN",
    "StageAligner",
    "TIDEEvaluator",
    "Trainer",
    "UserError",
    "adapt",
    "add_oshot_sga_config",
    "build_train_loader",
    "load_config",
    "load_detector",
    "register_dataset",
]
