import struct
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest
from PIL import Image, ImageOps
from PIL.ImageFile import ImageFile

from oshot_sga.data import check_pictures, load_dataset, read_picture, read_record
from oshot_sga.utils.errors import UserError
from tests.trees import write_picture

NOISE = np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)
RAMP = np.tile(np.arange(256), (64, 1))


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


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "CMYK", "I;16", "I", "F"])
@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_a_turned_tiff_in_any_mode(tmp_path, mode, compression):
    image = Image.fromarray(RAMP.astype(np.uint8)).convert(mode)
    image.save(tmp_path / "plain.tif")
    image.save(tmp_path / "turned.tif", compression=compression, tiffinfo={274: 6})
    plain, turned = map(read_record, load_dataset(str(tmp_path)).records)
    assert np.array_equal(turned, np.rot90(plain, -1))


@pytest.mark.parametrize(
    ("name", "levels", "faults"),
    [
        ("12_bits.png", (RAMP * 16).astype(np.uint16), (0, 65535)),
        ("14_bits.png", (RAMP * 64).astype(np.uint16), (0, 65535)),
        ("counts.tif", (7000 + RAMP * 4).astype(np.uint16), (0, 16383)),
        ("signed.tif", (RAMP * 1000 - 90000).astype(np.int32), (-(2**31), 2**31 - 1)),
        ("bytes.tif", RAMP.astype(np.float32), (np.nan, np.inf)),
        ("celsius.tif", (RAMP / 10 - 5).astype(np.float32), (-3e38, 3e38)),
    ],
)
@pytest.mark.parametrize("faulty", [False, True])
def test_a_deep_picture_runs_from_black_to_white(tmp_path, name, levels, faults, faulty):
    bad = np.zeros(RAMP.shape, bool)
    if faulty:
        bad[5::7, 5::7] = bad[30] = bad[8:14, 100:106] = True  # 2% alone, a line and a cluster
    levels = levels.copy()
    levels[bad] = np.where(RAMP[bad] < 64, *faults)
    Image.fromarray(levels).save(tmp_path / name)
    assert np.abs(read_picture(tmp_path / name)[..., 0] - RAMP)[~bad].max() <= 1


def test_a_small_warm_object_keeps_its_shades(tmp_path):
    levels = np.tile(7000 + np.arange(200, dtype=np.uint16), (200, 1))
    levels[50:58, 50:54], levels[58:66, 50:54] = 7400, 7500
    Image.fromarray(levels).save(tmp_path / "a.png")
    assert read_picture(tmp_path / "a.png")[[52, 62], 52, 0].tolist() == [204, 255]


@pytest.mark.parametrize(
    "levels",
    [5000 + RAMP * 200, (100 + RAMP // 8) * 257, np.vstack([*[RAMP] * 5, RAMP[:3] * 250])],
    ids=["day", "8 bits", "night"],
)
def test_16_bits_that_fill_their_range_or_were_8_stay(tmp_path, levels):
    Image.fromarray(levels.astype(np.uint16)).save(tmp_path / "a.png")
    assert np.array_equal(read_picture(tmp_path / "a.png")[..., 0], (levels / 257).round())


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("factor", [4, 16, 256])
def test_deep_colour(tmp_path, name, factor):
    cv2 = pytest.importorskip("cv2")  # Pillow cannot write it
    colours = np.dstack([RAMP, 255 - RAMP, RAMP // 2])
    cv2.imwrite(str(tmp_path / name), (colours[..., ::-1] * factor).astype(np.uint16))
    assert np.array_equal(read_picture(tmp_path / name), colours)


@pytest.mark.parametrize("read", [read_picture, lambda path: check_pictures([{"file_name": path}])])
def test_the_hosts_warnings_sound_while_a_thread_reads(tmp_path, monkeypatch, recwarn, read):
    path, inside, warned, load = write_picture(tmp_path / "a.jpg"), Event(), Event(), ImageFile.load

    def wait_and_load(image):
        inside.set()
        warned.wait(60)
        return load(image)

    monkeypatch.setattr(ImageFile, "load", wait_and_load)
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read, path)
        assert inside.wait(60)
        warnings.warn("meanwhile", stacklevel=1)
        warnings.simplefilter("ignore", BytesWarning)
        filters = list(warnings.filters)
        warned.set()
        reading.result()
    assert [str(warning.message) for warning in recwarn] == ["meanwhile"]
    assert warnings.filters == filters


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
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
