"""Write seeded, corrupted copies of a Pascal VOC tree, each an ordinary data set.

    pip install imagecorruptions-imaug
    python benchmarks/corrupt.py datasets/voc5 datasets --splits val

writes `datasets/voc5_fog`, `voc5_noise` and `voc5_contrast`. That package brings its own OpenCV,
so it is best kept in a folder of its own (`pip install --target`, then PYTHONPATH).
"""

import argparse
import shutil
import sys
from pathlib import Path
from zlib import crc32

import numpy as np
from PIL import Image
from tqdm import tqdm

from oshot_sga.data import list_pictures, read_picture
from oshot_sga.utils.console import run_command
from oshot_sga.utils.errors import UserError
from oshot_sga.utils.files import atomic_write

CORRUPTIONS = {"fog": "fog", "noise": "gaussian_noise", "contrast": "contrast"}
SEVERITY = 3


def corrupted(picture: np.ndarray, corruption: str, image_id: str) -> Image.Image:
    """The seed is the picture's own, so the result does not depend on what else is written."""
    try:
        from imagecorruptions import corrupt
    except ImportError as error:
        raise UserError(f"{error}. Run `pip install imagecorruptions-imaug`.") from None
    np.random.seed(crc32(f"{corruption}:{image_id}".encode()))
    return Image.fromarray(corrupt(picture, SEVERITY, CORRUPTIONS[corruption]))


def write_copy(source: Path, target: Path, split: str, corruption: str) -> None:
    records = list_pictures(f"{source}@{split}")
    for record in tqdm(records, f"{target.name}@{split}", disable=None):
        picture = corrupted(read_picture(record["file_name"]), corruption, record["image_id"])
        with atomic_write(target / "JPEGImages" / f"{record['image_id']}.jpg") as file:
            picture.save(file, "JPEG", quality=95)
    # The split file comes last, so that an interrupted copy is not taken for a whole one.
    labels = [f"Annotations/{record['image_id']}.xml" for record in records]
    for name in [*labels, f"ImageSets/Main/{split}.txt"]:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, target / name)


def main(args: argparse.Namespace) -> None:
    for corruption in args.corruptions:
        target = args.output / f"{args.source.absolute().name}_{corruption}"
        for split in args.splits:
            write_copy(args.source, target, split, corruption)
            print(f"{target}@{split}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("source", type=Path, metavar="SOURCE_VOC_DIR")
    parser.add_argument("output", type=Path, metavar="OUTPUT_DIR")
    parser.add_argument("--splits", nargs="+", default=["train", "val"])
    parser.add_argument("--corruptions", nargs="+", choices=CORRUPTIONS, default=list(CORRUPTIONS))
    sys.exit(run_command(main, parser.parse_args()))
