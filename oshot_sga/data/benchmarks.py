"""The data sets that are known by name, each read as its official download unpacks."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from oshot_sga.data.formats.cityscapes import CLASS_OF_LABEL, read_cityscapes
from oshot_sga.data.formats.detrac import read_detrac_night
from oshot_sga.data.formats.kitti import read_kitti
from oshot_sga.data.formats.photo_art import read_photo_art
from oshot_sga.data.formats.voc import read_voc
from oshot_sga.data.listing import Listing
from oshot_sga.data.subsets import take_subset
from oshot_sga.utils.errors import UserError

VOC_CLASSES = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train",
    "tvmonitor",
)  # fmt: skip
_SIX_CLASSES = ("bicycle", "bird", "car", "cat", "dog", "person")
_VOC5_CLASSES = ("bus", "car", "cat", "person", "train")


@dataclass(frozen=True)
class Source:
    """A download: where it may lie under DETECTRON2_DATASETS, and where it comes from."""

    folders: Sequence[str]
    origin: str
    classes: Sequence[str] | None = None


@dataclass(frozen=True)
class Benchmark:
    source: Source
    read: Callable[[Path], Listing]

    def listing(self, name: str) -> Listing:
        base = Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser()
        roots = [base / folder for folder in self.source.folders]
        root = next(filter(Path.is_dir, roots), None)
        listing = self.read(root) if root else Listing([])
        if not listing.entries:
            raise UserError(
                f"{name} should be in {root or roots[0]}, but "
                f"{'its pictures are not there' if root else 'there is no such folder'}. "
                f"It comes from {self.source.origin}. "
                "Put it there, or set DETECTRON2_DATASETS to the folder that holds your data sets."
            )
        return replace(listing, classes=self.source.classes or listing.classes)


def _voc(prefix: str, source: Source, *splits: str) -> Iterator[tuple[str, Benchmark]]:
    for split in splits:
        yield f"{prefix}_{split}", Benchmark(source, partial(read_voc, split=split))


def _train_and_test(root: Path) -> Listing:
    entries = [*read_voc(root, "train").entries, *read_voc(root, "test").entries]
    return Listing(list({entry.image_id: entry for entry in entries}.values()))


def _hundred_of_test(root: Path) -> Listing:
    return take_subset(read_voc(root, "test"), "100", "clipart100")


def _extra(root: Path) -> Listing:
    """The annotation files of this split hold only dummy boxes."""
    return Listing([entry._replace(read_labels=None) for entry in read_voc(root, "extra").entries])


def _photos_and_art() -> Iterator[tuple[str, Benchmark]]:
    for year, test in (("2007", ["test"]), ("2012", [])):
        origin = f"the Pascal VOC {year} challenge, host.robots.ox.ac.uk/pascal/VOC"
        source = Source([f"VOC{year}", f"VOCdevkit/VOC{year}"], origin, VOC_CLASSES)
        yield from _voc(f"voc{year}", source, "train", "val", "trainval", *test)

    origin = "github.com/naoto0804/cross-domain-detection"
    source = Source(["clipart"], origin, VOC_CLASSES)
    yield from _voc("clipart", source, "train", "test")
    yield "clipart_all", Benchmark(source, _train_and_test)
    yield "clipart100", Benchmark(source, _hundred_of_test)
    for name in ("comic", "watercolor"):
        source = Source([name], origin, _SIX_CLASSES)
        yield from _voc(name, source, "train", "test")
        yield f"{name}_extra", Benchmark(source, _extra)

    source = Source(["social_bikes"], "the authors of OSHOT, on request", ("bicycle", "person"))
    yield from _voc("social_bikes", source, "test")

    source = Source(["PeopleArt"], "github.com/BathVisArtData/PeopleArt", ("person",))
    for split in ("train", "val", "test"):
        yield f"people_art_{split}", Benchmark(source, partial(read_voc, split=f"person_{split}"))

    source = Source(["PhotoArt50"], "github.com/BathVisArtData/PhotoArt50")
    for style in ("photos", "art"):
        yield f"photo_art_{style}", Benchmark(source, partial(read_photo_art, style=style[0]))

    origin = f"Pascal VOC: a tree in its layout with only {', '.join(_VOC5_CLASSES)}"
    yield from _voc("voc5", Source(["voc5"], origin, _VOC5_CLASSES), "train", "val")
    for name in ("voc5_fog", "voc5_noise", "voc5_contrast"):
        source = Source([name], "benchmarks/corrupt.py, run on voc5", _VOC5_CLASSES)
        yield from _voc(name, source, "train", "val")


def _streets() -> Iterator[tuple[str, Benchmark]]:
    classes = tuple(CLASS_OF_LABEL.values())
    clear = Source(["cityscapes"], "cityscapes-dataset.com (leftImg8bit and gtFine)", classes)
    foggy = replace(clear, origin="cityscapes-dataset.com (leftImg8bit_foggy and gtFine)")
    for split in ("train", "val"):
        yield f"cityscapes_{split}", Benchmark(clear, partial(read_cityscapes, split=split))
        for fog in ("0.005", "0.01", "0.02"):
            read = partial(read_cityscapes, split=split, fog=fog)
            yield f"foggy_cityscapes_{fog}_{split}", Benchmark(foggy, read)

    origin = "cvlibs.net/datasets/kitti (2D objects: left colour images and training labels)"
    yield "kitti_train", Benchmark(Source(["kitti", "KITTI"], origin, ("car",)), read_kitti)

    source = Source(["detrac", "UA-DETRAC"], "UA-DETRAC, of the University at Albany", ("car",))
    for part, count in (("Train", 3500), ("Test", 500)):  # the sizes in the SGA paper
        read = partial(read_detrac_night, part=part, count=count)
        yield f"detrac_night_{part.lower()}", Benchmark(source, read)


BENCHMARKS = dict([*_photos_and_art(), *_streets()])
