import pytest
import torch
from detectron2.utils.events import EventStorage

from oshot_sga.modeling.rotation import mirror_boxes, turn
from tests.tiny import FPN, VIT, picture, tiny_config, tiny_model


def painted(box, size):
    canvas = torch.zeros(1, *size)
    left, top, right, bottom = box.int().tolist()
    canvas[:, top:bottom, left:right] = 1
    return canvas


@pytest.mark.parametrize("quarters", range(4))
@pytest.mark.parametrize("flip", [False, True])
def test_turned_boxes_cover_the_same_pixels(quarters, flip):
    for box in torch.tensor([[2.0, 1, 9, 4], [0, 0, 13, 7], [12, 6, 13, 7]]):
        image, boxes = painted(box, (7, 13)), box[None]
        if flip:
            image, boxes = image.flip(2), mirror_boxes(boxes, 13)
        image, boxes = turn(image, boxes, quarters)
        assert torch.equal(painted(boxes[0], image.shape[1:]), image)


def test_a_turn_for_each_box_scores_each_box_under_its_own_turn():
    no_dropout = {"MODEL.ROTATION.DROPOUT": 0}
    per_box = tiny_model(tiny_config("oshot", no_dropout, {"MODEL.ROTATION.TURNS": "box"}))
    per_step = tiny_model(tiny_config("oshot", no_dropout))
    image, boxes = picture()["image"], torch.tensor([[4.0, 4, 30 + 5 * i, 50] for i in range(8)])
    torch.manual_seed(1)
    turns = torch.randint(4, (8,))
    expected = [per_step.rotation_losses(image, boxes[[i]], int(turns[i])) for i in range(8)]
    torch.manual_seed(1)
    found = per_box.rotation_losses(image, boxes, 0)
    torch.testing.assert_close(found.sort().values, torch.cat(expected).sort().values)


@pytest.mark.parametrize("backbone", [{}, {"MODEL.ROTATION.HEAD": "linear"}, FPN, VIT])
def test_the_rotation_loss_trains_the_backbone_and_no_detection_head(backbone):
    model = tiny_model(tiny_config("oshot", backbone)).train()
    with EventStorage():
        model([picture(labelled=True)])["loss_rotation"].backward()
    reached = {name.split(".")[0] for name, p in model.named_parameters() if p.grad is not None}
    assert reached == {"backbone", "rotation_head"}
