"""What must hold on a GPU as on a CPU. The former is skipped without one."""

import pytest
import torch

from oshot_sga import ADAPTATION_REGISTRY, AdaptiveDetector
from tests.oracles import stock_twin
from tests.tiny import (
    FPN,
    MASKS,
    TINY,
    VIT,
    assert_same_instances,
    picture,
    read_checkpoint,
    tiny_config,
    tiny_model,
)

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    return {"MODEL.DEVICE": request.param}


@pytest.fixture(autouse=True)
def exact_arithmetic():
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


@pytest.mark.parametrize("variant", [{}, FPN | MASKS])
@torch.no_grad()
def test_detections_match_stock_detectron2(variant, device):
    cfg = tiny_config("oshot", device, variant)
    model = tiny_model(cfg)
    expected = stock_twin(cfg, model)([picture()])[0]["instances"]
    assert_same_instances(model([picture()])[0]["instances"], expected, atol=1e-4)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("method", sorted(dict(ADAPTATION_REGISTRY)))
def test_a_result_does_not_depend_on_earlier_pictures(method, precision, device):
    settings = {"TEST.ADAPT.METHOD": method, "TEST.ADAPT.PRECISION": precision}
    cfg = tiny_config("oshot", device, settings)
    detector = AdaptiveDetector(cfg, tiny_model(cfg))
    alone = detector([picture(2)])[0]["instances"]
    assert_same_instances(detector([picture(n) for n in range(3)])[2]["instances"], alone)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("full_oshot", {}),
        ("full_oshot", FPN | {"MODEL.META_ARCHITECTURE": "RotationSGARCNN"}),
        ("sga", {}),
        ("robust", VIT),
    ],
)
def test_every_method_trains_resumes_and_teaches_in_bf16(
    name, settings, device, cli, data, tmp_path
):
    def succeeds(*words):
        status, _, err = cli("train", *words)
        assert status == 0, err

    common = (
        TINY,
        data,
        device,
        settings,
        {"SOLVER.AMP.ENABLED": True, "TEST.ADAPT.PRECISION": "auto"},
    )
    first = {"OUTPUT_DIR": tmp_path / "first", "SOLVER.CHECKPOINT_PERIOD": 2}
    final = tmp_path / "first/model_final.pth"
    succeeds("--config-file", name, *common, first)
    (tmp_path / "first/last_checkpoint").write_text("model_0000001.pth")
    final.unlink()
    succeeds("--resume", "--config-file", name, *common, first)
    assert read_checkpoint(final)["iteration"] == 3
    for folder, teacher in (("average", ""), ("frozen", final)):
        own = {
            "MODEL.WEIGHTS": final,
            "SELF_TRAINING.TEACHER": teacher,
            "OUTPUT_DIR": tmp_path / folder,
        }
        succeeds("--config-file", "self_training", *common, own)
