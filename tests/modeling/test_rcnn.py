import pytest
import torch
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage

from oshot_sga import AdaptiveDetector, UserError
from tests.oracles import stock_twin
from tests.tiny import FPN, MASKS, VIT, assert_same_instances, picture, tiny_config, tiny_model

MANY_BOXES = {"MODEL.RPN.POST_NMS_TOPK_TEST": 100, "MODEL.RPN.NMS_THRESH": 0.95}
FEW_BOXES = {"MODEL.RPN.POST_NMS_TOPK_TEST": 1}
CAFFE = {"MODEL.RESNETS.STRIDE_IN_1X1": True, "MODEL.ROI_BOX_HEAD.POOLER_TYPE": "ROIAlign"}
ONE_LEVEL = FPN | {"MODEL.ROI_HEADS.IN_FEATURES": ["p4"]}
DETECTION_LOSSES = {"loss_cls", "loss_box_reg", "loss_rpn_cls", "loss_rpn_loc"}


@pytest.mark.parametrize("variant", [MANY_BOXES, FEW_BOXES, CAFFE, FPN, MASKS, FPN | MASKS])
@torch.no_grad()
def test_detections_match_stock_detectron2(variant):
    cfg = tiny_config("oshot", variant)
    model, batch = tiny_model(cfg), [picture(0), picture(1, (96, 64))]
    for found, expected in zip(model(batch), stock_twin(cfg, model)(batch), strict=True):
        assert_same_instances(found["instances"], expected["instances"], atol=1e-5)
        if cfg.MODEL.MASK_ON:
            differing = found["instances"].pred_masks != expected["instances"].pred_masks
            assert differing.float().mean() < 1e-3


@pytest.mark.parametrize("variant", [{}, CAFFE, FPN, ONE_LEVEL])
def test_losses_and_gradients_match_stock_detectron2(variant):
    cfg = tiny_config("baseline", variant)
    model = tiny_model(cfg)
    results = []
    for each in (model.train(), stock_twin(cfg, model).train()):
        torch.manual_seed(0)
        with EventStorage():
            losses = each([picture(0, labelled=True), picture(1, (96, 64), labelled=True)])
        sum(losses.values()).backward()
        results.append((losses, {n: p.grad for n, p in each.named_parameters() if p.requires_grad}))
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-3)


@torch.no_grad()
def test_folded_norms_follow_weights_that_are_loaded_later():
    cfg = tiny_config("baseline")
    model, other = tiny_model(cfg, seed=0), tiny_model(cfg, seed=1)
    model([picture()])
    for own, new in zip(model.state_dict().values(), other.state_dict().values(), strict=True):
        own.data.copy_(new)
    assert_same_instances(model([picture()])[0]["instances"], other([picture()])[0]["instances"])


@pytest.mark.parametrize("variant", [{}, FPN])
@torch.no_grad()
def test_boxes_and_scores_stay_fp32_under_bf16(variant):
    cfg = tiny_config("baseline", variant, {"TEST.ADAPT.PRECISION": "bf16"})
    output = AdaptiveDetector(cfg, tiny_model(cfg))([picture()])[0]
    found, proposals = output["instances"], output["proposals"]
    for values in (found.scores, found.pred_boxes.tensor, proposals.objectness_logits):
        assert values.dtype == torch.float32
        assert not torch.equal(values, values.bfloat16().float())


@pytest.mark.parametrize(
    ("name", "rotation_at_first", "rotation_at_last", "pictures_at_last"),
    [
        ("baseline", False, False, 1),
        ("ablations/tran_baseline", False, False, 2),
        ("oshot", True, True, 1),
        ("ablations/tran_oshot", True, True, 2),
        ("ablations/meta_oshot", True, False, 1),
        ("full_oshot", True, False, 2),
    ],
)
def test_each_variant_has_the_phases_of_the_paper(
    name, rotation_at_first, rotation_at_last, pictures_at_last
):
    model = tiny_model(tiny_config(name, {"SOLVER.MAX_ITER": 70000})).train()
    supervised = []
    model.roi_heads.register_forward_pre_hook(
        lambda heads, args: supervised.extend(args[3]) if heads.training else None
    )
    for iteration, rotation, pictures in [
        (59999, rotation_at_first, 1),
        (60000, rotation_at_last, pictures_at_last),
    ]:
        supervised.clear()
        with EventStorage(iteration):
            losses = model([picture(labelled=True)])
        assert set(losses) == DETECTION_LOSSES | ({"loss_rotation"} if rotation else set())
        assert len(supervised) == pictures


@pytest.mark.parametrize("backbone", [{}, FPN, VIT], ids=["C4", "FPN", "ViT"])
@pytest.mark.parametrize("iteration", [0, 3], ids=["pretraining", "meta"])
def test_both_papers_train_together_on_a_half_empty_batch(backbone, iteration):
    both = {"MODEL.META_ARCHITECTURE": "RotationSGARCNN", "META.INNER_STEPS": 2}
    model = tiny_model(tiny_config("full_oshot", backbone, both, {"SOLVER.AMP.ENABLED": True}))
    empty = Instances((64, 80), gt_boxes=Boxes(torch.zeros(0, 4)), gt_classes=torch.zeros(0).long())
    batch = [
        picture(0, labelled=True) | {"target": picture(2, (48, 96))},
        picture(1) | {"instances": empty, "target": picture(3)},
    ]
    with EventStorage(iteration):
        sum(model.train()(batch).values()).backward()
    for name, parameter in model.named_parameters():
        learns = parameter.requires_grad and not (iteration and name.startswith("rotation_head"))
        assert (parameter.grad is not None and bool(parameter.grad.isfinite().all())) == learns, (
            name
        )


def test_a_model_that_should_get_target_pictures_and_gets_none_raises():
    with EventStorage(), pytest.raises(UserError, match=r"DATASETS\.TARGET"):
        tiny_model(tiny_config("sga")).train()([picture(labelled=True)])
