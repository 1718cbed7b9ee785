"""The methods train under Detectron2's own trainers, with nothing but an import and a loader."""

import torch
from detectron2 import model_zoo
from detectron2.config import LazyCall as L
from detectron2.config import get_cfg, instantiate
from detectron2.engine import DefaultTrainer, SimpleTrainer
from detectron2.modeling import ResNet
from detectron2.modeling.backbone import BasicStem

import oshot_sga
from oshot_sga.config.files import SHIPPED
from oshot_sga.modeling import MetaPhase, stage_shapes
from tests.tiny import TINY, as_opts, assert_same_weights, picture, snapshot


def stock_cfg(name, *settings):
    cfg = get_cfg()
    oshot_sga.add_oshot_sga_config(cfg)
    cfg.merge_from_file(str(SHIPPED / f"{name}.yaml"))
    cfg.merge_from_list(as_opts(TINY, *settings, {"DATASETS.TEST": (), "SOLVER.STEPS": (2,)}))
    return cfg


def test_a_stock_default_trainer_trains_the_meta_phase(data, save_detector, tmp_path):
    oshot_sga.register_dataset(data["DATASETS.TRAIN"][0])
    own = {"OUTPUT_DIR": str(tmp_path), "META.START": 0.5, "MODEL.WEIGHTS": save_detector()}
    trainer, heads, inner_calls = DefaultTrainer(stock_cfg("full_oshot", data, own)), [], []
    trainer.resume_or_load(resume=False)
    model = trainer.model
    model.register_forward_pre_hook(lambda *_: heads.append(snapshot(model.rotation_head)))
    model.rotation_head.register_forward_hook(lambda *_: inner_calls.append(trainer.iter))
    trainer.train()
    # Two views of five steps, each taken forwards and again for the second-order term.
    assert [inner_calls.count(iteration) for iteration in range(4)] == [1, 1, 20, 20]
    biases = [head["classifier.bias"] for head in heads]
    assert not torch.equal(biases[1], biases[2])
    assert torch.equal(biases[2], model.rotation_head.classifier.bias)


def test_a_stock_default_trainer_aligns_gates_and_self_trains(data, save_detector, tmp_path):
    class PairTrainer(DefaultTrainer):
        build_train_loader = staticmethod(oshot_sga.build_train_loader)

    own = {"OUTPUT_DIR": str(tmp_path), "MODEL.WEIGHTS": save_detector("baseline")}
    sga = {
        "MODEL.META_ARCHITECTURE": "SGARCNN",
        "SGA.STAGES": ("res4",),
        "SGA.EPOCH": 0.5,
        "SOLVER.AVERAGE_SPAN": 0.5,
    }
    cfg = stock_cfg("self_training", data, own, sga)
    trainer = PairTrainer(cfg)
    average = oshot_sga.EMAHook(cfg)
    trainer.register_hooks([average, oshot_sga.ProgressiveSamplingHook(cfg)])
    trainer.resume_or_load(resume=False)
    trainer.train()
    for name in ("loss_cls", "loss_cls_target", "loss_domain_res4", "sga/threshold"):
        assert len(trainer.storage.history(name).values()) == 4
    assert_same_weights(
        torch.load(tmp_path / "model_final.pth")["model"], average.average.state_dict()
    )


def test_a_lazy_config_builds_and_trains_both_papers():
    model = model_zoo.get_config("common/models/mask_rcnn_fpn.py").model
    model.backbone.bottom_up = L(ResNet)(
        stem=L(BasicStem)(norm="FrozenBN"),
        stages=L(ResNet.make_default_stages)(depth=18, norm="FrozenBN"),
        out_features=["res2", "res3", "res4", "res5"],
    )
    del model.roi_heads.mask_in_features, model.roi_heads.mask_pooler, model.roi_heads.mask_head
    model.roi_heads.batch_size_per_image = 8
    model.pixel_std = [5000.0] * 3
    model._target_ = oshot_sga.RotationSGARCNN
    model.rotation_head = L(oshot_sga.RotationHead)(in_feature="p4", stride=16, channels=256)
    model.aligner = L(oshot_sga.StageAligner)(
        stages=L(stage_shapes)(backbone="${...backbone}", names=["res4"])
    )
    model.meta_phase = L(MetaPhase)(start=1, views=["grey"], inner_steps=1)

    detector = instantiate(model)
    before = snapshot(detector)
    batches = iter([[picture(0, labelled=True) | {"target": picture(1)}]] * 2)
    trainer = SimpleTrainer(detector, batches, torch.optim.SGD(detector.parameters(), lr=1e-3))
    trainer.train(0, 2)
    moved = {n.split(".")[0] for n, x in detector.state_dict().items() if not x.equal(before[n])}
    assert moved == {"backbone", "proposal_generator", "roi_heads", "rotation_head", "aligner"}
    assert len(trainer.storage.history("loss_rotation").values()) == 1
