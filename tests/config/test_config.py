import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from detectron2 import model_zoo
from detectron2.config import get_cfg
from detectron2.modeling import build_model

from oshot_sga import AdaptivePredictor, Trainer, UserError, add_oshot_sga_config, load_config
from oshot_sga.checkpoint import save_checkpoint
from oshot_sga.config import flatten, last_phase_start, step_counts
from oshot_sga.config.files import SHIPPED
from tests.tiny import tiny_config
from tests.trees import write_text

NAMES = sorted(str(file.relative_to(SHIPPED))[:-5] for file in SHIPPED.rglob("*.yaml"))
OVERLAYS = [name for name in NAMES if name.startswith(("datasets/", "sizes/"))]


@pytest.mark.parametrize("name", [name for name in NAMES if name not in OVERLAYS])
def test_every_shipped_config_builds(name):
    cfg = load_config(name, opts=["MODEL.DEVICE", "meta"])
    with torch.device("meta"):
        assert type(build_model(cfg)).__name__ == cfg.MODEL.META_ARCHITECTURE
    assert name.split("/")[-1] == cfg.RUN_NAME


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_every_overlay_merges_and_has_no_base(overlay):
    assert "_BASE_" not in (SHIPPED / f"{overlay}.yaml").read_text()
    assert load_config("full_oshot", [overlay]) != load_config("full_oshot")


def test_detectron2s_defaults_stay_as_they_are():
    cfg = get_cfg()
    add_oshot_sga_config(cfg)
    assert flatten(get_cfg()).items() <= flatten(cfg).items()


def test_importing_the_package_loads_no_plotting_and_help_loads_no_torch():
    code = """
import sys, oshot_sga_cli
oshot_sga_cli.parse(["inspect", "x"])
assert "torch" not in sys.modules
import oshot_sga
assert not {"tidecv", "matplotlib.pyplot", "timm"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=SHIPPED.parent)


def test_the_papers_schedule_keeps_its_shape_at_any_length():
    paper = load_config("full_oshot")
    assert (paper.SOLVER.STEPS, last_phase_start(paper), step_counts(paper)) == (
        (50000,),
        60000,
        [0, 5],
    )
    short = load_config("full_oshot", opts=["SOLVER.MAX_ITER", "700"])
    assert (short.SOLVER.STEPS, last_phase_start(short)) == ((500,), 600)
    assert last_phase_start(load_config("full_oshot", opts=["SOLVER.MAX_ITER", "2"])) == 1


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("TEST.ADAPT.STEPS", "3", 3),
        ("TEST.ADAPT.STEPS", "[0, 1, 30]", [0, 1, 30]),
        ("TEST.ADAPT.LR", "1e-4", 1e-4),
        ("TEST.ADAPT.LR", "0", 0.0),
        ("DATASETS.TEST", "my data/voc@test#tune", ("my data/voc@test#tune",)),
        ("DATASETS.TEST", "2024", ("2024",)),
        ("DATASETS.TEST", "2024#tune", ("2024#tune",)),
        ("DATASETS.TEST", '("a")', ("a",)),
        ("META.SECOND_ORDER", "false", False),
        ("OUTPUT_DIR", "2024", "2024"),
        ("TEST.ADAPT.OPTIONS.WEIGHT", "0.5", 0.5),
    ],
)
def test_values_are_read_as_people_type_them(key, text, value):
    assert flatten(load_config("oshot", opts=[key, text]))[key] == value


@pytest.mark.parametrize(
    ("opts", "message"),
    [
        (["TEST.ADAPT.STEP", "1"], r"Did you mean TEST\.ADAPT\.STEPS"),
        (["TEST.ADAPT.STEPS"], "KEY VALUE pairs"),
        (["TEST.ADAPT.STEPS", "-1"], "a count"),
        (["TEST.ADAPT.STEPS", "[]"], "a count"),
        (["TEST.ADAPT.STEPS", "five"], "a count"),
        (["TEST.ADAPT.PRECISION", "fp16"], "auto, fp32, bf16"),
        (["SOLVER.MAX_ITER", "many"], "type int"),
        (["SOLVER.BASE_LR", "None"], "type float"),
        (["MODEL.CLASS_NAMES", "(1, 2)"], "in quotes"),
        (["SEED", "20270102104800"], "below"),
        (["SOLVER.STEPS", "(9, 3)"], "rise"),
        (["DATASETS.TEST", "(a, b)"], "write a list as"),
        (["MODEL.META_ARCHITECTURE", "Rotation"], "RotationRCNN"),
        (["MODEL.DEVICE", "cuda:99"], "GPUs"),
        (["MODEL.WEIGHTS", "missing.pth"], "no such weights file"),
    ],
)
def test_a_bad_setting_is_named(opts, message):
    with pytest.raises(UserError, match=message):
        load_config("oshot", opts=opts)


@pytest.mark.parametrize("text", ["- a list", "A: [", "_BASE_: bad.yaml", "MODEL: 3"])
def test_a_damaged_config_file_is_named(text, tmp_path):
    with pytest.raises(UserError, match=r"bad\.yaml"):
        load_config(write_text(tmp_path / "bad.yaml", text))


def test_a_config_file_runs_no_code(tmp_path):
    text = f"SEED: !!python/object/apply:os.mkdir ['{tmp_path / 'ran'}']"
    with pytest.raises(UserError, match="plain YAML"):
        load_config(write_text(tmp_path / "config.yaml", text))
    assert not (tmp_path / "ran").exists()


def test_a_config_saved_on_windows_or_under_detectron2s_main_branch_loads(tmp_path):
    text = "DATALOADER:\r\n  REPEAT_SQRT: true\r\nSOLVER:\r\n  BASE_LR: 1e-2\r\n"
    assert load_config(write_text(tmp_path / "a.yaml", text, "utf-8-sig")).SOLVER.BASE_LR == 0.01


def test_a_model_zoo_config_gets_our_stand_ins():
    file = model_zoo.get_config_file("COCO-Detection/faster_rcnn_R_50_C4_1x.yaml")
    model = load_config(file).MODEL
    assert (model.META_ARCHITECTURE, model.ROI_HEADS.NAME) == (
        "CrossDomainRCNN",
        "CrossDomainRes5ROIHeads",
    )


def test_an_overlay_replaces_backbone_weights_but_never_a_checkpoint(save_detector, tmp_path):
    assert "resnet18" in load_config("oshot", ["sizes/cpu"]).MODEL.WEIGHTS
    weights = save_detector()
    mine = write_text(tmp_path / "mine.yaml", f"MODEL:\n  WEIGHTS: {weights}")
    assert weights == load_config(mine, ["sizes/cpu"]).MODEL.WEIGHTS
    assert weights == load_config("oshot", ["sizes/cpu"], ["MODEL.WEIGHTS", weights]).MODEL.WEIGHTS


def test_a_checkpoint_fixes_the_model_and_the_config_the_adaptation(save_detector):
    opts = ["MODEL.WEIGHTS", save_detector("oshot", {"OUTPUT_DIR": "elsewhere"})]
    alone = load_config(opts=opts, training=False)
    assert (alone.TEST.ADAPT.METHOD, alone.TEST.ADAPT.LR, alone.OUTPUT_DIR) == (
        "auto",
        0.01,
        "./output",
    )
    cfg = load_config("baseline", ["sizes/cpu"], opts, training=False)
    assert (cfg.MODEL.META_ARCHITECTURE, cfg.MODEL.RESNETS.DEPTH) == ("RotationRCNN", 50)
    assert (cfg.INPUT.MIN_SIZE_TEST, cfg.TEST.ADAPT.METHOD) == (64, "none")
    assert load_config("baseline", ["sizes/cpu"]).TEST.ADAPT.LR == cfg.TEST.ADAPT.LR
    assert (
        load_config(opts=[*opts, "INPUT.MIN_SIZE_TEST", 9], training=False).INPUT.MIN_SIZE_TEST == 9
    )
    new_run = load_config("sga", opts=opts).MODEL
    assert (new_run.META_ARCHITECTURE, new_run.RESNETS.DEPTH, new_run.BACKBONE.FREEZE_AT) == (
        "SGARCNN",
        50,
        1,
    )


def test_a_config_for_the_same_architecture_keeps_its_own_settings(save_detector):
    unused = {"MODEL.VIT.CHANNELS": 3}
    cfg = tiny_config("sga", {"MODEL.WEIGHTS": save_detector("baseline", unused)})
    assert cfg.MODEL.ROI_HEADS.NMS_THRESH_TEST == 0.3
    with pytest.raises(UserError, match=r"do not fit INPUT\.FORMAT"):
        tiny_config("sga", {"MODEL.WEIGHTS": cfg.MODEL.WEIGHTS, "INPUT.FORMAT": "BGR"})


def test_a_data_overlay_leaves_the_checkpoints_step_size_and_seed(save_detector):
    opts = ["MODEL.WEIGHTS", save_detector("oshot", {"SEED": 7})]
    cfg = load_config(None, ["datasets/voc_to_comic"], opts, training=False)
    assert (cfg.TEST.ADAPT.LR, cfg.SEED) == (0.01, 7)
    assert load_config("oshot", opts=opts, training=False).SEED == 7


def test_a_config_made_by_hand_is_checked_and_follows_its_checkpoint(save_detector):
    cfg = tiny_config("oshot")
    cfg.MODEL.WEIGHTS = save_detector("oshot", {"INPUT.FORMAT": "BGR"})
    cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST = 0.5
    used = AdaptivePredictor(cfg).cfg
    assert (used.INPUT.FORMAT, used.MODEL.ROI_HEADS.SCORE_THRESH_TEST) == ("BGR", 0.5)
    cfg.SOLVER.OPTIMIZER = "SGD"
    with pytest.raises(UserError, match="sgd, adamw"):
        Trainer(cfg)


def test_the_reference_lists_every_key_as_the_code_describes_it():
    table = runpy.run_path(str(SHIPPED.parent / "tools/config_reference.py"))["table"]()
    assert table in (SHIPPED.parent / "docs/config.md").read_text()
    for key in flatten(load_config("oshot")).keys() - flatten(get_cfg()).keys():
        assert re.search(rf"\| `{key}` \| .+ \| \S.* \|", table)


def test_a_new_run_keeps_the_checkpoints_input_unless_an_overlay_sets_it(tmp_path):
    trained = load_config("baseline", opts=["INPUT.MIN_SIZE_TEST", 128, "INPUT.ZOOM_IN", 0.5])
    save_checkpoint(tmp_path / "small.pth", {}, trained)
    opts = ["MODEL.WEIGHTS", tmp_path / "small.pth"]
    cfg = load_config("self_training", opts=opts)
    assert (cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.ZOOM_IN) == (128, 0.5)
    larger = write_text(tmp_path / "larger.yaml", "INPUT:\n  MIN_SIZE_TEST: 200")
    assert load_config("self_training", [larger], opts).INPUT.MIN_SIZE_TEST == 200


def test_an_overlay_that_a_checkpoint_overrules_is_named(save_detector, cli, tmp_path, data):
    words = "--weights", save_detector(), "--output", tmp_path, "--overlay", "sizes/cpu"
    status, _, err = cli("predict", *words, *data["DATASETS.TARGET"], {"SOLVER.MAX_ITER": 9})
    assert status == 0 and "overrules the overlay's INPUT.MAX_SIZE_TEST" in err


def test_the_zoos_computed_anchors_load_without_running_code(tmp_path):
    file = model_zoo.get_config_file("COCO-Detection/retinanet_R_50_FPN_1x.yaml")
    stock = get_cfg()
    stock.merge_from_file(file)
    assert load_config(file).MODEL.ANCHOR_GENERATOR == stock.MODEL.ANCHOR_GENERATOR
    base = (Path(file).parents[1] / "Base-RetinaNet.yaml").read_text()
    with pytest.raises(UserError, match="plain YAML"):
        load_config(write_text(tmp_path / "a.yaml", base.replace("[32,", "[print(1),")))


def test_a_config_past_the_limit_is_refused_also_when_aliases_hide_its_size(tmp_path):
    levels = [
        "A0: &a0 {x: 1, y: 2}",
        *(f"A{n}: &a{n} {{x: *a{n - 1}, y: *a{n - 1}}}" for n in range(1, 60)),
    ]
    for text in ("\n".join(levels), "# padding\n" * 200_000):
        write_text(tmp_path / "base.yaml", text)
        with pytest.raises(UserError, match=r"base\.yaml is over the limit"):
            load_config(write_text(tmp_path / "a.yaml", "_BASE_: base.yaml"))


def test_an_unknown_key_is_a_typing_error_unless_a_run_saved_the_file(tmp_path):
    with pytest.raises(UserError, match=r"Did you mean SOLVER\.MAX_ITER"):
        load_config(write_text(tmp_path / "a.yaml", "SOLVER:\n  MAX_ITERS: 3"))
    whole = write_text(tmp_path / "config.yaml", f"{get_cfg().dump()}MINE:\n  SIZE: 3\n")
    assert load_config(whole).MINE.SIZE == 3
    with pytest.raises(UserError, match="saved from a LazyConfig"):
        load_config(write_text(tmp_path / "b.yaml", "model:\n  _target_: some.Model"))
