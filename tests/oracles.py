"""The papers' algorithms as plain loops over stock Detectron2, sharing no code with the package.

The tests compare against them, and benchmarks/speed.py times them.
"""

import copy

import torch
import torch.nn.functional as F
from detectron2.modeling import build_model
from torch import nn
from torchvision.ops import roi_align

from oshot_sga.config.stock import stock_config


def stock_twin(cfg, model):
    """A stock `GeneralizedRCNN` with the weights of one of our detectors."""
    stock = build_model(stock_config(cfg))
    state = model.state_dict()
    stock.load_state_dict({name: state[name] for name in stock.state_dict()})
    return stock.eval()


def turned(image, boxes, quarters, flip):
    """By moving the corners as points, about the picture's centre."""
    height, width = image.shape[1:]
    points = boxes.view(-1, 2, 2) - boxes.new_tensor([width, height]) / 2
    if flip:
        image, points = image.flip(2), points * boxes.new_tensor([-1, 1])
    for _ in range(quarters):
        image = image.transpose(1, 2).flip(1)
        points = points @ boxes.new_tensor([[0, -1], [1, 0]])
    points = points + boxes.new_tensor([image.shape[2], image.shape[1]]) / 2
    return image, torch.cat([points.amin(1), points.amax(1)], dim=1)


class PlainOshot(nn.Module):
    """A stock C4 detector and a rotation head, with the weights of one of our `RotationRCNN`s."""

    def __init__(self, cfg, model):
        super().__init__()
        self.cfg, self.detector = cfg, stock_twin(cfg, model)
        self.stage = copy.deepcopy(self.detector.roi_heads.res5)
        self.stage.load_state_dict(model.rotation_head.stage.state_dict())
        self.classifier = copy.deepcopy(model.rotation_head.classifier)

    def detect(self, image):
        with torch.no_grad():
            return self.detector.eval().inference([{"image": image}], do_postprocess=False)[0]

    def adapted(self, image, plan, refresh=True):
        """Algorithm 2: a copy of the model, after SGD on the rotation of its own detections."""
        model, adapt = copy.deepcopy(self, {id(self.cfg): self.cfg}), self.cfg.TEST.ADAPT
        parts = nn.ModuleList([model.detector.backbone, model.stage, model.classifier])
        optimizer = torch.optim.SGD(
            [p for p in parts.parameters() if p.requires_grad],
            lr=adapt.LR,
            momentum=adapt.MOMENTUM,
            weight_decay=adapt.WEIGHT_DECAY,
        )
        for step in plan:
            if refresh or step.index == 0:
                found = model.detect(image).pred_boxes
                boxes = found[found.nonempty()].tensor[: adapt.MAX_BOXES or None]
            if len(boxes):
                optimizer.zero_grad()
                torch.manual_seed(step.seed)
                model.rotation_loss(image, boxes, step).backward()
                optimizer.step()
        model.zero_grad()
        return model

    def rotation_loss(self, image, boxes, step):
        view, moved = turned(image, boxes, step.quarters, step.flip)
        res4 = self.detector.backbone(self.detector.preprocess_image([{"image": view}]).tensor)
        size = self.cfg.MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION
        pooled = roi_align(res4["res4"], [moved], size, 1 / 16, 0, aligned=True)
        features = F.dropout(self.stage(pooled).mean((2, 3)), self.cfg.MODEL.ROTATION.DROPOUT)
        labels = torch.full((len(boxes),), step.quarters, device=boxes.device)
        return F.cross_entropy(self.classifier(features), labels)

    def first_order_gradients(self, view, plan, seed=0):
        """Algorithm 1 for one view: the detection loss's gradient at the adapted weights."""
        detector = self.adapted(view["image"], plan).detector.train()
        torch.manual_seed(seed)
        sum(detector([view]).values()).backward()
        return {name: p.grad for name, p in detector.named_parameters() if p.grad is not None}
