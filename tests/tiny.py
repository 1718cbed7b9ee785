"""Real architectures, narrow enough to run in milliseconds."""

import torch
from detectron2.layers import FrozenBatchNorm2d
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances

from oshot_sga import load_config

CLASSES = ("car", "dog", "person")
TINY = {
    "MODEL.WEIGHTS": "",
    "MODEL.DEVICE": "cpu",
    "MODEL.RESNETS.DEPTH": 50,
    "MODEL.RESNETS.STEM_OUT_CHANNELS": 4,
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 8,
    "MODEL.RESNETS.WIDTH_PER_GROUP": 2,
    "MODEL.PIXEL_STD": [500.0] * 3,
    "MODEL.ANCHOR_GENERATOR.SIZES": [[24, 48]],
    "MODEL.RPN.BOUNDARY_THRESH": -1,
    "MODEL.RPN.POST_NMS_TOPK_TRAIN": 24,
    "MODEL.RPN.POST_NMS_TOPK_TEST": 16,
    "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 12,
    "MODEL.ROI_HEADS.NUM_CLASSES": len(CLASSES),
    "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION": 6,
    "INPUT.MIN_SIZE_TRAIN": (64,),
    "INPUT.MIN_SIZE_TEST": 64,
    "DATALOADER.NUM_WORKERS": 0,
    "SOLVER.MAX_ITER": 4,
    "TEST.ADAPT.PRECISION": "fp32",
    "TEST.ADAPT.LR": 0.01,
}
FPN = {
    "MODEL.BACKBONE.NAME": "build_resnet_fpn_backbone",
    "MODEL.RESNETS.OUT_FEATURES": ["res2", "res3", "res4", "res5"],
    "MODEL.FPN.IN_FEATURES": ["res2", "res3", "res4", "res5"],
    "MODEL.FPN.OUT_CHANNELS": 8,
    "MODEL.RPN.IN_FEATURES": ["p3", "p4", "p5"],
    "MODEL.ROI_HEADS.NAME": "StandardROIHeads",
    "MODEL.ROI_HEADS.IN_FEATURES": ["p2", "p3", "p4", "p5"],
    "MODEL.ROI_BOX_HEAD.NAME": "FastRCNNConvFCHead",
    "MODEL.ROI_BOX_HEAD.NUM_FC": 1,
    "MODEL.ROI_BOX_HEAD.FC_DIM": 16,
}
VIT = {
    "MODEL.BACKBONE.NAME": "build_vit_backbone",
    "MODEL.VIT.NAME": "vit_tiny_patch16_224",
    "MODEL.VIT.BLOCKS": (0, 1),
    "MODEL.VIT.CHANNELS": 8,
    "MODEL.RPN.IN_FEATURES": ["neck3"],
    "MODEL.ROI_HEADS.NAME": "StandardROIHeads",
    "MODEL.ROI_HEADS.IN_FEATURES": ["neck3"],
    "MODEL.ROI_BOX_HEAD.NAME": "FastRCNNConvFCHead",
    "MODEL.ROI_BOX_HEAD.NUM_FC": 1,
    "MODEL.ROI_BOX_HEAD.FC_DIM": 16,
}
MASKS = {"MODEL.MASK_ON": True, "MODEL.ROI_MASK_HEAD.CONV_DIM": 4}
#: Algorithm 2 as published, without the shortcuts.
LITERAL = {"TEST.ADAPT.REFRESH_BOXES": True, "TEST.ADAPT.PROPOSALS": 0, "TEST.ADAPT.MAX_BOXES": 0}


def as_opts(*settings):
    merged = {key: value for each in settings for key, value in each.items()}
    return [part for pair in merged.items() for part in pair]


def as_words(*settings):
    return [str(part) for part in as_opts(*settings)]


def tiny_config(name="full_oshot", *settings):
    return load_config(name, opts=as_opts(TINY, *settings))


def enliven(model):
    """Random norms and heads: untrained ones would hide a mistake, or detect nothing."""
    for name, module in model.named_modules():
        if isinstance(module, FrozenBatchNorm2d):
            module.weight.uniform_(0.5, 1).mul_(0.3 if "conv3" in name else 1)
            module.bias.uniform_(0, 0.3)
            module.running_mean.normal_(0, 0.1)
            module.running_var.uniform_(0.7, 1.3)
        elif name.endswith(("cls_score", "objectness_logits", "classifier")):
            torch.nn.init.normal_(module.weight, std=module.weight[0].numel() ** -0.5)
    return model


def tiny_model(cfg, seed=0):
    torch.manual_seed(seed)
    return enliven(build_model(cfg)).eval()


def picture(seed=0, size=(64, 80), labelled=False):
    """A model's input: smooth blotches and some grain."""
    generator = torch.Generator().manual_seed(seed)
    blotches = torch.rand(1, 3, 5, 6, generator=generator)
    smooth = torch.nn.functional.interpolate(blotches, size, mode="bilinear")[0]
    inputs = {"image": (215 * smooth + 40 * torch.rand(smooth.shape, generator=generator)).byte()}
    if labelled:
        scale = torch.tensor(size[::-1] * 2)
        boxes = Boxes(torch.tensor([[0.1, 0.1, 0.6, 0.7], [0.5, 0.3, 0.95, 0.9]]) * scale)
        inputs["instances"] = Instances(size, gt_boxes=boxes, gt_classes=torch.tensor([0, 1]))
    return inputs


def detections(*rows, size=(100, 100)):
    """Rows of (left, top, right, bottom, score, class)."""
    table = torch.tensor(rows, dtype=torch.float32).view(-1, 6)
    boxes, scores, classes = Boxes(table[:, :4]), table[:, 4], table[:, 5].long()
    return Instances(size, pred_boxes=boxes, scores=scores, pred_classes=classes)


def assert_same_instances(found, expected, atol=0.0):
    assert len(found) == len(expected) > 0
    assert torch.equal(found.pred_classes, expected.pred_classes)
    torch.testing.assert_close(found.scores, expected.scores, atol=atol, rtol=0)
    boxes, expected_boxes = found.pred_boxes.tensor, expected.pred_boxes.tensor
    torch.testing.assert_close(boxes, expected_boxes, atol=100 * atol, rtol=0)


def read_checkpoint(path):
    """A file's contents as torch itself reads them."""
    return torch.load(path, weights_only=True)


def snapshot(model):
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}


def assert_same_weights(found, expected):
    torch.testing.assert_close(dict(found), dict(expected), atol=0, rtol=0)
