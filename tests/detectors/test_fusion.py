import json

import pytest
import torch
from detectron2.structures import pairwise_iou

from oshot_sga import AdaptivePredictor, UserError, load_detector
from oshot_sga.config.stock import stock_config
from oshot_sga.detectors.fusion import cluster
from oshot_sga.detectors.instances import mirrored, resized
from tests.tiny import CLASSES, FPN, detections, picture, read_checkpoint, tiny_config
from tests.trees import random_scenes, write_folder, write_text


def test_a_cluster_has_the_weighted_mean_box_and_each_opinions_best_score():
    first = detections((50, 50, 70, 70, 0.9, 0), (0, 0, 20, 20, 0.4, 0), (0, 0, 20, 20, 0.2, 1))
    second = detections((2, 0, 22, 20, 0.6, 0), (5, 5, 5, 9, 0.8, 0))
    first.tag, second.tag = torch.tensor([1, 2, 3]), torch.tensor([4, 5])
    second.only_here = second.tag
    objects, scores = cluster([first, second, first[:0]], min_iou=0.5)
    torch.testing.assert_close(scores, torch.tensor([[0.9, 0.4, 0.2], [0, 0.6, 0], [0, 0, 0]]))
    assert objects.pred_classes.tolist() == [0, 0, 1]
    assert objects.pred_boxes.tensor[1].tolist() == pytest.approx([1.2, 0, 21.2, 20])
    assert objects.tag.tolist() == [1, 2, 3] and not objects.has("only_here")


@pytest.mark.parametrize("seed", range(10))
def test_clusters_match_a_plain_loop(seed):
    torch.manual_seed(seed)
    opinions = []
    for count in torch.randint(0, 12, (3,)).tolist():
        corner, size = 30 * torch.rand(count, 2), 25 + 10 * torch.rand(count, 2)
        rest = torch.rand(count, 1), torch.randint(2, (count, 1))
        opinions.append(detections(*torch.cat([corner, corner + size, *rest], 1).tolist()))
    boxes = [(number, each[i]) for number, each in enumerate(opinions) for i in range(len(each))]

    def overlap(a, b):
        return float(pairwise_iou(a.pred_boxes, b.pred_boxes) * (a.pred_classes == b.pred_classes))

    leaders = []
    for _, box in sorted(boxes, key=lambda pair: -pair[1].scores):
        if all(overlap(box, leader) <= 0.5 for leader in leaders):
            leaders.append(box)
    expected = torch.zeros(3, len(leaders))
    for number, box in boxes:
        surest = next(k for k, leader in enumerate(leaders) if overlap(box, leader) > 0.5)
        expected[number, surest] = max(expected[number, surest], box.scores[0])
    torch.testing.assert_close(cluster(opinions, 0.5).scores, expected)


def test_masks_and_keypoints_move_with_their_boxes():
    found = detections((10, 20, 30, 60, 0.9, 0), size=(80, 100))
    found.pred_masks = torch.zeros(1, 80, 100, dtype=torch.bool)
    found.pred_masks[:, 20:60, 10:30] = True
    moved = resized(mirrored(found), (40, 200))
    assert moved.pred_boxes.tensor.tolist() == [[140, 10, 180, 30]]
    assert moved.pred_masks[0, 10:30, 140:180].all() and moved.pred_masks.sum() == 20 * 40
    found.pred_keypoints = torch.tensor([[[10, 20, 0.5]]])
    assert resized(found, (40, 200)).pred_keypoints.tolist() == [[[20, 10, 0.5]]]
    assert found.pred_boxes.tensor.tolist() == [[10, 20, 30, 60]]


def test_detectors_vote_by_class_name_on_one_scale(save_detector):
    other = {"MODEL.CLASS_NAMES": ("Person", "kite", "auto")}
    weights = [save_detector(), save_detector("baseline", other, file="b/model.pth")]
    fused = load_detector(weights, opts=["DATASETS.SYNONYMS", (("auto", "car"),)])
    assert fused.class_names == ["car", "dog", "person", "kite"]
    fused.members[1].threshold = 0.1
    box = 0, 0, 20, 20
    first = detections((*box, 0.8, 2), (*box, 0.6, 1), (*box, 0.4, 0))
    found = fused.fuse([first, detections((*box, 0.1, 0), (*box, 0.55, 1))])
    scores = {
        fused.class_names[c]: float(s)
        for c, s in zip(found.pred_classes, found.scores, strict=True)
    }
    # Only one knows dogs, and only one kites. Both know cars, and one saw none.
    assert scores == pytest.approx({"person": 0.65, "dog": 0.6, "kite": 0.75, "car": 0.2})
    assert first.pred_classes.tolist() == [2, 1, 0]


def test_each_member_adapts_in_its_own_way(save_detector):
    weights = [save_detector(), save_detector("oshot", FPN, file="b/model.pth")]
    opts, pixels = ["TEST.ADAPT.METHOD", "rotation"], picture()["image"].permute(1, 2, 0).numpy()
    alone = [AdaptivePredictor.from_checkpoint(x, opts)(pixels)["instances"] for x in weights]
    together = AdaptivePredictor.from_checkpoint(weights, opts)
    found, expected = together(pixels)["instances"], together.detector.fuse(alone)
    assert len(found) > 0 and torch.equal(found.scores, expected.scores)
    assert not torch.equal(found.scores, together.detector(pixels).scores)


def test_ours_a_stock_model_and_the_hubs_fuse_on_the_command_line(
    save_detector, hub_model, cli, tmp_path
):
    ours, stock = save_detector(), tmp_path / "stock.pth"
    torch.save(read_checkpoint(save_detector("baseline", file="b/model.pth"))["model"], stock)
    config = write_text(tmp_path / "its.yaml", stock_config(tiny_config("baseline")).dump())
    names = write_text(tmp_path / "names.txt", "boat\ncar\ntree")
    folder = write_folder(tmp_path / "in", random_scenes(2))
    members = [ours, stock, hub_model("owlvit"), hub_model("detr")]
    words = [*(x for each in members for x in ("--weights", each)), "--output", tmp_path / "out"]
    assert "config file" in cli("predict", *words, folder)[2]
    status, _, err = cli("predict", *words, "--config-file", config, "--classes", names, folder)
    assert (status, err.count("Test-time method")) == (0, 4), err
    entries = json.loads((tmp_path / "out/predictions.json").read_text())
    assert {"dog", "boat"} <= {entry["category_name"] for entry in entries}
    assert load_detector([hub_model("owlvit"), ours]).members[0].class_names == list(CLASSES)
    with pytest.raises(UserError, match="2 config files were given"):
        load_detector([ours, stock], [config, config])
