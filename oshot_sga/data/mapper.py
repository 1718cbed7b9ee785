"""From a record to a model's input."""

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import detection_utils
from detectron2.data import transforms as T

from oshot_sga.data import read_record
from oshot_sga.data.views import make_view


class Mapper:
    """Detectron2's `DatasetMapper` for boxes, on pictures as a viewer shows them."""

    def __init__(self, cfg: CfgNode, training: bool) -> None:
        steps = detection_utils.build_augmentation(cfg, training)
        if training and cfg.INPUT.CROP.ENABLED:
            steps.insert(0, T.RandomCrop(cfg.INPUT.CROP.TYPE, cfg.INPUT.CROP.SIZE))
        self.augment = T.AugmentationList(steps)
        self.training, self.channel_order = training, cfg.INPUT.FORMAT
        self.strong_share = cfg.INPUT.STRONG_VIEW

    def __call__(self, record: dict) -> dict:
        mapped = {key: value for key, value in record.items() if key != "annotations"}
        mapped |= self.prepare(read_record(record))
        if self.training and "annotations" in record:
            size = tuple(mapped["image"].shape[1:])
            objects = [
                detection_utils.transform_instance_annotations(dict(x), mapped["transforms"], size)
                for x in record["annotations"]
            ]
            instances = detection_utils.annotations_to_instances(objects, size)
            mapped["instances"] = detection_utils.filter_empty_instances(instances)
            if torch.rand(()) < self.strong_share:
                mapped["image"] = make_view(mapped["image"], "strong", self.channel_order)
        return mapped

    def prepare(self, picture: np.ndarray) -> dict:
        """An (H, W, 3) RGB picture as an input, with the `transforms` that led to it."""
        height, width = picture.shape[:2]
        view = T.AugInput(picture[:, :, ::-1] if self.channel_order == "BGR" else picture)
        transforms = self.augment(view)
        image = torch.from_numpy(view.image.transpose(2, 0, 1).copy())
        return {"image": image, "height": height, "width": width, "transforms": transforms}
