import pytest
import torch
from PIL import ExifTags, Image

from oshot_sga import AdaptivePredictor
from oshot_sga.data import read_picture
from oshot_sga.detectors import Detectron2Detector
from tests.tiny import picture, tiny_config, tiny_model


def predictor_with(settings, resize=None):
    cfg = tiny_config("baseline", settings)
    return AdaptivePredictor(Detectron2Detector(cfg, tiny_model(cfg), resize=resize))


@pytest.fixture
def turned_jpeg(tmp_path):
    exif, path = Image.Exif(), tmp_path / "large.jpg"
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(picture(size=(300, 400))["image"].permute(1, 2, 0).numpy()).save(
        path, exif=exif
    )
    return path


def test_a_large_jpeg_is_decoded_small_and_answered_at_its_own_size(turned_jpeg):
    predictor = predictor_with({"TEST.ADAPT.PRECISION": "auto"})
    assert read_picture(turned_jpeg, 64).shape == (100, 75, 3)
    (reduced,) = predictor.read({"file_name": turned_jpeg}).images
    (whole,) = predictor.prepare(read_picture(turned_jpeg)).images
    assert 0 < (reduced.float() - whole).abs().mean() < 1
    assert predictor(turned_jpeg)["instances"].image_size == (400, 300)


@pytest.mark.parametrize(
    ("settings", "resize"),
    [
        ({}, None),
        ({"TEST.ADAPT.PRECISION": "auto", "INPUT.MIN_SIZE_TEST": 0}, None),
        ({"TEST.ADAPT.PRECISION": "auto"}, lambda picture: picture[:90, :90]),
    ],
)
def test_it_is_decoded_whole_in_fp32_and_without_our_resize(turned_jpeg, settings, resize):
    predictor = predictor_with(settings, resize)
    (found,) = predictor.read({"file_name": turned_jpeg}).images
    assert torch.equal(found, predictor.prepare(read_picture(turned_jpeg)).images[0])
