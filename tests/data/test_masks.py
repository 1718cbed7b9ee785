import json

import numpy as np
import pytest
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets import register_coco_instances
from detectron2.structures import polygons_to_bitmask
from PIL import Image
from pycocotools import mask as rle

from oshot_sga.data import load_dataset, read_record
from oshot_sga.utils.errors import UserError
from tests.trees import coco_content, write_text

OUTLINE = [70, 4, 120, 4, 120, 20, 90, 20, 90, 40, 70, 40]
SHAPE = np.zeros((96, 128), np.uint8)
SHAPE[4:20, 70:120] = SHAPE[20:40, 70:90] = 1
STRING = rle.encode(np.asfortranarray(SHAPE))["counts"].decode()
CHANGES = np.flatnonzero(np.diff(SHAPE.T.ravel())) + 1
RUNS = np.diff([0, *CHANGES, SHAPE.size]).tolist()
MASKS = {
    "polygons": [OUTLINE, [1, 1, 2, 2]],
    "compressed": {"size": [96, 128], "counts": STRING},
    "uncompressed": {"size": [96, 128], "counts": RUNS},
}


def write(root, *masks, size=(128, 96), orientation=1):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(SHAPE * 255).resize(size, 0).save(root / "a.jpg", "PNG", exif=exif)
    content = coco_content({"a": [("car", (70, 4, 120, 40))] * len(masks)})
    for annotation, mask in zip(content["annotations"], masks, strict=True):
        annotation["segmentation"] = mask
    return str(write_text(root / "labels.json", json.dumps(content)))


def assert_mask_is_on_its_object(spec):
    (record,) = load_dataset(spec, masks=True).records
    mask = json.loads(json.dumps(record["annotations"][0]["segmentation"]))
    size = record["height"], record["width"]
    pixels = rle.decode(mask) if isinstance(mask, dict) else polygons_to_bitmask(mask, *size)
    assert np.array_equal(pixels, read_record(record)[..., 0] > 100)


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
@pytest.mark.parametrize("size", [(128, 96), (64, 48)])
@pytest.mark.parametrize("orientation", [1, 5, 6, 7, 8])
def test_a_mask_follows_its_picture(tmp_path, mask, size, orientation):
    assert_mask_is_on_its_object(write(tmp_path, mask, size=size, orientation=orientation))


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
def test_a_registered_data_set_has_masks_and_its_files_ids(tmp_path, mask):
    register_coco_instances("masked", {}, write(tmp_path, mask), tmp_path)
    try:
        assert_mask_is_on_its_object("masked")
        assert load_dataset("masked").category_ids == {"car": 1}
    finally:
        DatasetCatalog.remove("masked")
        MetadataCatalog.remove("masked")


def test_any_rle_reads_back_as_pycocotools_wrote_it(tmp_path):
    rng = np.random.default_rng(0)
    noise = [rng.random((96, 128)) < share for share in (0, 0.001, 0.02, 0.5, 0.999, 1)]
    masks = [rle.encode(np.asfortranarray(pixels)) for pixels in noise]
    masks = [mask | {"counts": mask["counts"].decode()} for mask in masks]
    (record,) = load_dataset(write(tmp_path, *masks), masks=True).records
    assert [annotation["segmentation"] for annotation in record["annotations"]] == masks


@pytest.mark.parametrize("mask", [None, [], [[]], [[1, 1, 2, 2]]])
def test_an_empty_segmentation_is_none(tmp_path, mask):
    (record,) = load_dataset(write(tmp_path, mask), masks=True).records
    assert "segmentation" not in record["annotations"][0]


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        ({"size": [128, 96], "counts": STRING}, r"not \[96, 128\]"),
        ({"size": [96, 128], "counts": STRING[:-9]}, "do not add up"),
        ({"size": [96, 128], "counts": [-5, 96 * 128 + 5]}, "do not add up"),
        ({"size": [96, 128]}, "do not add up"),
        ([OUTLINE[:-1]], "neither"),
        ("outline", "neither"),
        ([[*OUTLINE, 1e9, 5]], "far outside"),
        ([[0.1, 0.1, 0.5, 0.1, 0.5, 0.5]], "fractions"),
    ],
)
def test_a_damaged_mask_is_named_but_only_if_masks_are_wanted(tmp_path, mask, cause):
    spec = write(tmp_path, mask)
    with pytest.raises(UserError, match=rf"labels\.json: .*a\.jpg .*{cause}"):
        load_dataset(spec, masks=True)
    (annotation,) = load_dataset(spec).records[0]["annotations"]
    assert annotation["bbox"] == [70, 4, 120, 40] and "segmentation" not in annotation
