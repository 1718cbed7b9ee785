import pytest
import timm
import torch
from safetensors.torch import save_file

from oshot_sga import Trainer, UserError, load_config
from oshot_sga.modeling import ViTBackbone
from tests.tiny import VIT, as_opts, picture, tiny_config, tiny_model

NAME = VIT["MODEL.VIT.NAME"]


@pytest.mark.parametrize(("given", "used"), [((), [5, 8, 11]), ((3, 1, 3), [1, 3])])
def test_the_neck_reads_the_tokens_of_timms_own_blocks(given, used):
    backbone, x = ViTBackbone(name=NAME, blocks=given).eval(), torch.randn(1, 3, 32, 48)
    vit, seen = backbone.transformer, []
    with backbone.neck1.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        backbone(x)
    expected = []
    for block in used:
        vit.blocks[block].register_forward_hook(lambda _, __, y: expected.append(vit.norm(y)))
    vit(x)
    tokens = torch.cat(expected, dim=2)[:, vit.num_prefix_tokens :]
    torch.testing.assert_close(seen[0].flatten(2).mT, tokens)


def test_a_classifiers_file_loads_but_not_for_bgr_pictures(data, tmp_path):
    state = timm.create_model(NAME).state_dict()
    save_file(state, tmp_path / "model.safetensors")
    own = {"MODEL.WEIGHTS": tmp_path / "model.safetensors", "OUTPUT_DIR": tmp_path / "run"}
    trainer = Trainer(tiny_config("robust", VIT, data, own))
    trainer.resume_or_load()
    assert torch.equal(trainer.detector.backbone.transformer.pos_embed, state["pos_embed"])
    with pytest.raises(UserError, match=r"needs INPUT\.FORMAT RGB"):
        Trainer(tiny_config("robust", VIT, data, own, {"INPUT.FORMAT": "BGR"})).resume_or_load()


def test_sga_goes_on_from_a_transformer_and_aligns_its_neck(save_detector):
    start = {"MODEL.WEIGHTS": save_detector("robust", VIT), "MODEL.DEVICE": "cpu"}
    model = tiny_model(load_config("sga", opts=as_opts(start)))
    assert list(model.aligner.discriminators) == ["neck1", "neck2", "neck3"]
    assert model.encode_pair(picture() | {"target": picture(1)}).stages.hardness.min() > 0
