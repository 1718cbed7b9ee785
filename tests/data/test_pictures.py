import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from oshot_sga.data import check_pictures, load_dataset, read_picture, read_record
from oshot_sga.utils.errors import UserError
from tests.trees import write_picture

NOISE = np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)


@pytest.mark.parametrize(
    ("name", "mode", "colour", "options", "seen"),
    [
        ("grey.png", "L", 77, {}, (77, 77, 77)),
        ("bits.png", "1", 1, {}, (255, 255, 255)),
        ("palette.gif", "P", (200, 10, 30), {}, (200, 10, 30)),
        ("red.jpg", "CMYK", (0, 255, 255, 0), {}, (255, 0, 0)),
        ("deep.png", "I;16", 257 * 100, {}, (100, 100, 100)),
        ("deep.tif", "I;16", 257 * 100, {}, (100, 100, 100)),
        ("float.tif", "F", 0.2, {}, (51, 51, 51)),
        ("clear.png", "RGBA", (0, 0, 0, 0), {}, (255, 255, 255)),
        ("half.png", "LA", (0, 128), {}, (127, 127, 127)),
        ("keyed.png", "P", (1, 2, 3), {"transparency": 0}, (255, 255, 255)),
        ("misnamed.jpg", "RGB", (1, 2, 3), {"format": "PNG"}, (1, 2, 3)),
        ("bad_exif.jpg", "L", 77, {"exif": b"Exif\0\0nonsense"}, (77, 77, 77)),
        ("bad_exif.png", "L", 77, {"exif": b"Exif\0\0II*\0"}, (77, 77, 77)),
    ],
)
def test_pictures_look_as_in_a_viewer(tmp_path, name, mode, colour, options, seen):
    Image.new(mode, (8, 6), colour).save(tmp_path / name, **options)
    picture = read_picture(tmp_path / name)
    assert (picture.shape, picture.dtype) == ((6, 8, 3), np.uint8)
    assert (picture == seen).all()


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(9))
def test_pictures_are_upright_and_records_have_that_size(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(NOISE).save(tmp_path / f"a.{suffix}", exif=exif)
    (record,) = load_dataset(str(tmp_path)).records
    with Image.open(record["file_name"]) as image:
        assert np.array_equal(read_record(record), ImageOps.exif_transpose(image))
    assert (record["height"], record["width"]) == ((80, 60) if orientation > 4 else (60, 80))


@pytest.mark.parametrize("side", [11_000, 60_000])
def test_a_huge_picture_is_refused_from_its_header(tmp_path, side):
    data = write_picture(tmp_path / "huge.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    data = data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]
    (tmp_path / "huge.png").write_bytes(data)
    with pytest.raises(UserError, match=r"huge\.png: larger than the limit of 120 megapixels"):
        read_picture(tmp_path / "huge.png")


def test_the_check_names_every_bad_picture_and_no_other(tmp_path):
    bad = ["cut.jpg", "cut.png", "empty.jpg", "gone.jpg"]
    for name in ("fine.jpg", "cut.jpg", "cut.png"):
        Image.fromarray(NOISE).save(tmp_path / name)
    for name in bad[:2]:
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-500])
    (tmp_path / "empty.jpg").touch()
    records = [{"file_name": str(tmp_path / name)} for name in ["fine.jpg", *bad]]
    check_pictures(records[:1])
    with pytest.raises(UserError, match=r"^4 pictures") as error:
        check_pictures(records)
    assert [name for name in ["fine.jpg", *bad] if name in str(error.value)] == bad


def test_a_picture_that_changed_size_is_not_paired_with_old_boxes(tmp_path):
    write_picture(tmp_path / "a.jpg")
    (record,) = load_dataset(str(tmp_path)).records
    write_picture(tmp_path / "a.jpg", size=(50, 40))
    with pytest.raises(UserError, match="50x40, but was 128x96"):
        read_record(record)
