"""Every config of Detectron2's model zoo, narrowed and with random weights."""

from pathlib import Path

import pytest
import torch
from detectron2 import model_zoo
from detectron2.config import LazyConfig, get_cfg, instantiate
from detectron2.data import transforms as T
from detectron2.engine import DefaultPredictor
from detectron2.modeling import build_model

from oshot_sga import AdaptivePredictor, UserError, adapt, load_detector
from tests.tiny import as_opts, assert_same_instances, enliven, picture, read_checkpoint, snapshot
from tests.trees import random_scenes, write_text, write_voc

ZOO = Path(model_zoo.get_config_file("Base-RCNN-FPN.yaml")).parent
CONFIGS = sorted(
    str(file.relative_to(ZOO))
    for file in ZOO.rglob("*.yaml")
    if not file.name.startswith("Base-") and file.parent.name != "quick_schedules"
)
REFUSED = {"/fast_rcnn": "precomputed proposals", "/rpn_": "RPN alone", "/semantic": "semantic"}
BGR = picture(size=(70, 90))["image"].permute(1, 2, 0).numpy()
FP32 = ["TEST.ADAPT.PRECISION", "fp32"]


def narrowed(name):
    """The settings that make a zoo model small. GroupNorm needs multiples of 32."""
    cfg = get_cfg()
    cfg.merge_from_file(str(ZOO / name))
    width, groups = 32 if "_gn" in name else 8, cfg.MODEL.RESNETS.NUM_GROUPS
    settings = {
        "MODEL.DEVICE": "cpu",
        "MODEL.PIXEL_STD": [200.0] * 3,
        "MODEL.RESNETS.DEPTH": 50,
        "MODEL.RESNETS.WIDTH_PER_GROUP": max(width // groups, 1),
        "MODEL.RPN.POST_NMS_TOPK_TEST": 12,
        "MODEL.ROI_HEADS.SCORE_THRESH_TEST": 1e-4,
        "MODEL.RETINANET.SCORE_THRESH_TEST": 1e-4,
        "MODEL.RETINANET.TOPK_CANDIDATES_TEST": 20,
        "MODEL.ROI_KEYPOINT_HEAD.CONV_DIMS": (width,),
        "INPUT.MIN_SIZE_TEST": 64,
        "TEST.DETECTIONS_PER_IMAGE": 6,
    }
    widths = "RESNETS.STEM_OUT_CHANNELS RESNETS.RES2_OUT_CHANNELS FPN.OUT_CHANNELS"
    widths += " ROI_BOX_HEAD.FC_DIM ROI_BOX_HEAD.CONV_DIM ROI_MASK_HEAD.CONV_DIM"
    settings |= {f"MODEL.{key}": width for key in widths.split()}
    settings["MODEL.SEM_SEG_HEAD.CONVS_DIM"] = 32
    cfg.merge_from_list(as_opts(settings))
    return cfg, as_opts(settings)


def save_random(model, path):
    torch.manual_seed(0)
    for name, parameter in enliven(model).named_parameters():
        if "mask_head.predictor.weight" in name or "score_lowres.weight" in name:
            torch.nn.init.normal_(parameter)
        elif name == "head.bbox_pred.bias":  # or FCOS's boxes are empty
            torch.nn.init.constant_(parameter, 0.5)
    torch.save({"model": model.state_dict()}, path)
    return str(path)


def assert_same_with_extras(found, expected):
    assert_same_instances(found, expected, atol=1e-4)
    assert found.get_fields().keys() == expected.get_fields().keys()
    if expected.has("pred_masks"):
        assert (found.pred_masks != expected.pred_masks).float().mean() < 1e-3
    if expected.has("pred_keypoints"):  # a tie between two cells can fall either way
        apart = (found.pred_keypoints - expected.pred_keypoints).abs().amax(2)
        assert (apart < 1e-2).float().mean() > 0.9


def assert_adapts(detector, expected):
    found = AdaptivePredictor(detector)(BGR)["instances"]
    assert found.image_size == BGR.shape[:2] and len(found) > 0
    assert found.get_fields().keys() == expected.get_fields().keys()
    if found.has("pred_masks"):
        assert found.pred_masks.shape[1:] == BGR.shape[:2]


def test_the_zoo_is_all_there():
    assert len(CONFIGS) >= 59


@pytest.mark.parametrize("name", CONFIGS)
def test_a_zoo_model_detects_as_default_predictor_does_and_adapts(name, tmp_path):
    torch.manual_seed(0)
    cfg, opts = narrowed(name)
    cfg.MODEL.WEIGHTS = save_random(build_model(cfg), tmp_path / "model.pth")
    if reason := next((REFUSED[part] for part in REFUSED if part in name), None):
        with pytest.raises(UserError, match=reason):
            load_detector(cfg.MODEL.WEIGHTS, ZOO / name, opts=opts)
        return
    expected = DefaultPredictor(cfg)(BGR)["instances"]
    detector = load_detector(cfg.MODEL.WEIGHTS, ZOO / name, opts=[*opts, *FP32])
    assert len(detector.class_names) > int(expected.pred_classes.max())
    assert_adapts(detector, expected)
    detector.cfg.TEST.ADAPT.METHOD = "none"
    assert_same_with_extras(AdaptivePredictor(detector)(BGR)["instances"], expected)


@pytest.mark.parametrize(
    ("name", "head"),
    [
        ("COCO-Detection/retinanet_R_50_FPN_1x.yaml", "head.cls_score"),
        ("COCO-InstanceSegmentation/mask_rcnn_R_50_C4_1x.yaml", "roi_heads.mask_head"),
        ("COCO-Keypoints/keypoint_rcnn_R_50_FPN_1x.yaml", "roi_heads.keypoint_head"),
        ("COCO-PanopticSegmentation/panoptic_fpn_R_50_1x.yaml", "sem_seg_head"),
        ("Misc/cascade_mask_rcnn_R_50_FPN_1x.yaml", "roi_heads.box_predictor.2"),
        ("Misc/mask_rcnn_R_50_FPN_3x_syncbn.yaml", "roi_heads.mask_head"),
    ],
)
def test_a_zoo_model_is_taught_whole_and_loads_in_plain_detectron2(name, head, tmp_path):
    cfg, opts = narrowed(name)
    model = build_model(cfg)
    weights, old = save_random(model, tmp_path / "model.pth"), snapshot(model)
    scenes = random_scenes(5, classes=("person",)) | {"empty": []}
    labelled = write_voc(tmp_path / "new", scenes)
    opts += ["SOLVER.MAX_ITER", 5, "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE", 16]
    adapt(weights, labelled, tmp_path, config_file=ZOO / name, teacher=labelled, opts=opts)
    model.load_state_dict(new := read_checkpoint(tmp_path / "model_rejected.pth")["model"])
    changed = [key for key in old if not torch.equal(old[key], new[key])]
    assert any(key.startswith(head) for key in changed)
    assert not any("running_" in key for key in changed)


@pytest.mark.parametrize(
    "name",
    [
        "COCO-Detection/retinanet_R_50_FPN_1x.yaml",
        "COCO-InstanceSegmentation/mask_rcnn_R_50_C4_1x.yaml",
        "COCO-Keypoints/keypoint_rcnn_R_50_FPN_1x.yaml",
        "Misc/panoptic_fpn_R_101_dconv_cascade_gn_3x.yaml",
        "COCO-PanopticSegmentation/panoptic_fpn_R_50_1x.yaml",
    ],
)
def test_bf16_leaves_every_output_in_fp32(name, tmp_path):
    cfg, opts = narrowed(name)
    weights = save_random(build_model(cfg), tmp_path / "model.pth")
    opts += ["TEST.ADAPT.PRECISION", "bf16", "TEST.ADAPT.METHOD", "views"]
    predictor = AdaptivePredictor(load_detector(weights, ZOO / name, opts=opts))
    assert ("in bf16" in predictor.describe()) == ("dconv" not in name)
    for found in (predictor(BGR)["instances"], predictor.detector(BGR)):
        values = [found.scores, found.pred_boxes.tensor]
        for x in [*values, *([found.pred_keypoints] if found.has("pred_keypoints") else [])]:
            assert x.dtype == torch.float32 and not torch.equal(x, x.bfloat16().float())


LAZY = """
from detectron2 import model_zoo
from detectron2.data import transforms as T
from detectron2.layers import ShapeSpec

_whole = model_zoo.get_config("{name}")
model, dataloader = _whole.model, _whole.dataloader
_resnet = model.backbone.bottom_up
_resnet.stages.depth = 18
del _resnet.stages.stride_in_1x1
model.backbone.out_channels = 32
model.pixel_std = [200.0] * 3
if "roi_heads" in model:
    model.proposal_generator.head.in_channels = 32
    model.proposal_generator.post_nms_topk = (12, 12)
    model.roi_heads.box_head.input_shape = ShapeSpec(32, 7, 7)
    model.roi_heads.box_predictor.update(test_score_thresh=1e-4, test_topk_per_image=6)
    model.roi_heads.mask_head.input_shape = ShapeSpec(32, 14, 14)
    model.roi_heads.mask_head.conv_dims = [8]
else:
    model.head.update(input_shape=[ShapeSpec(channels=32)] * 5, conv_dims=[32], norm="")
    model.backbone.top_block.update(in_channels=32 if "fcos" in "{name}" else 512, out_channels=32)
    model.update(test_score_thresh=1e-4, max_detections_per_image=6)
dataloader.test.mapper.augmentations = [{resize}]
"""


@pytest.mark.parametrize(
    ("name", "resize"),
    [
        ("COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.py", "ResizeShortestEdge(64, 70)"),
        ("COCO-Detection/retinanet_R_50_FPN_1x.py", "Resize((64, 64))"),
        ("COCO-Detection/fcos_R_50_FPN_1x.py", "ResizeShortestEdge(64)"),
    ],
)
def test_a_lazy_config_detects_as_its_model_does(name, resize, cli, tmp_path):
    file = write_text(tmp_path / "its.py", LAZY.format(name=name, resize=f"T.{resize}"))
    torch.manual_seed(0)
    lazy = LazyConfig.load(str(file))
    model = instantiate(lazy.model)
    weights = save_random(model, tmp_path / "model.pth")
    lazy.dataloader.test.mapper.augmentations[0](view := T.AugInput(BGR))
    image = torch.tensor(view.image.copy()).permute(2, 0, 1).float()
    with torch.no_grad():
        expected = model.eval()([{"image": image, "height": 70, "width": 90}])[0]["instances"]
    detector = load_detector(weights, file, opts=FP32)
    assert_same_with_extras(detector(BGR), expected)
    assert detector.class_names[:2] == ["person", "bicycle"]
    assert_adapts(detector, expected)
    with pytest.raises(UserError, match=r"MODEL\.RPN\.NMS_THRESH does not apply"):
        load_detector(weights, file, opts=["MODEL.RPN.NMS_THRESH", 0.1])
    assert len(load_detector(weights, file, opts=["TEST.DETECTIONS_PER_IMAGE", 2])(BGR)) == 2
    assert "LazyConfig" in cli("train", "--config-file", file)[2]
    new, out = write_voc(tmp_path / "new", random_scenes(3)), tmp_path / "out"
    adapt(weights, new, out, config_file=file, teacher=new, opts=["SOLVER.MAX_ITER", 1])
    model.load_state_dict(read_checkpoint(out / "model_rejected.pth")["model"])
    sizes = read_checkpoint(out / "progress/model_final.pth")["config"]["INPUT.MIN_SIZE_TRAIN"]
    assert min(sizes) <= min(image.shape[1:]) <= max(sizes)


@pytest.mark.parametrize(
    ("text", "message"),
    [("model = dict(", "SyntaxError"), ("other = {}", "defines no `model`"), ("1 / 0", "Zero")],
)
def test_a_lazy_config_that_fails_is_named(text, message, tmp_path):
    with pytest.raises(UserError, match=rf"its\.py.*{message}"):
        load_detector("model.pth", write_text(tmp_path / "its.py", text))
