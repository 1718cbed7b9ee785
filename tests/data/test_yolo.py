import pytest

from oshot_sga.data import load_dataset
from oshot_sga.utils.errors import UserError
from tests.trees import SCENES, boxes_of, write_folder, write_text, write_yolo, yolo_text

LAYOUTS = {
    "Ultralytics": ("path: ../gone\nval: images/val\ntest:\nnames: {1: dog, 0: car}", "images/val"),
    "Roboflow": ("val: ../valid/images\nnc: 2\nnames: ['car', 'dog']", "valid/images"),
    "CVAT": ("path: .\nval: val.txt\nnames: [car, dog]", "images/val"),
    "LabelImg": ("val: shots\nnames: classes.txt", "shots"),
    "moved": ("path: /home/them/set/shots\nval: images\nnames: [car, dog]", "set/shots/images"),
    "moved from Windows": ("path: D:\\me\\shots\nval: images\nnames: [car, dog]", "shots/images"),
    "Windows": ("\ufeffval: C:\\set\\val\\images\r\nnames: [car, dog]\r\n", "val/images"),
}


@pytest.mark.parametrize(("config", "folder"), LAYOUTS.values(), ids=LAYOUTS)
def test_layouts(tmp_path, config, folder):
    write_folder(tmp_path / folder)
    for image_id, scene in SCENES.items():
        text = "\ufeff" + yolo_text(scene, ["car", "dog"]).replace("\n", " \r\n\r\n")
        write_text(tmp_path / folder.replace("images", "labels") / f"{image_id}.txt", text)
    write_text(tmp_path / "classes.txt", "car\r\ndog\r\n")
    write_text(tmp_path / "val.txt", "".join(f"data/{folder}/{name}.jpg\n" for name in SCENES))
    dataset = load_dataset(f"{write_text(tmp_path / 'data.yaml', config)}@val")
    assert [record["image_id"] for record in dataset.records] == list(SCENES)
    assert (dataset.classes, boxes_of(dataset)) == (["car", "dog"], list(SCENES.values()))


def test_outlines_give_their_box_and_no_file_means_no_objects(tmp_path):
    spec = write_yolo(tmp_path)
    outlines = "1 0.25 0.5 0.5 0.25 0.75 1\n0 0 0 0.5 0 0.5 0.5 0 0.25"
    write_text(tmp_path / "labels/val/000001.txt", outlines)
    (tmp_path / "labels/val/000002.txt").unlink()
    assert boxes_of(load_dataset(spec)) == [
        [("dog", (32, 24, 96, 96)), ("car", (0, 0, 64, 48))],
        [],
    ]


@pytest.mark.parametrize("extras", ["3", "0.97", "-1", "0.9 1", "1 0.9", "0.9 2", "0.9 17.0"])
def test_a_confidence_or_a_track_id_is_no_part_of_the_box(tmp_path, extras):
    spec = write_yolo(tmp_path)
    write_text(tmp_path / "labels/val/000001.txt", f"0 0.5 0.5 0.5 0.25 {extras}")
    assert boxes_of(load_dataset(spec))[0] == [("car", (32, 36, 96, 60))]


def test_keypoints_are_not_taken_for_an_outline(tmp_path):
    spec = write_yolo(tmp_path)
    write_text(tmp_path / "data.yaml", "val: images/val\nkpt_shape: [1, 2]\nnames: [no, 007]")
    write_text(tmp_path / "labels/val/000001.txt", "0 0.5 0.5 0.5 0.5 0.1 0.1\n")
    dataset = load_dataset(spec)
    assert dataset.classes == ["no", "007"]
    assert boxes_of(dataset)[0] == [("no", (32, 24, 96, 72))]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("2 0.5 0.5 0.1 0.1", "class 2"),
        ("-1 0.5 0.5 0.1 0.1", "class -1"),
        ("0 64 48 20 20", "in pixels"),
        ("0 0,5 0,5 0,1 0,1", "'0,5'"),
        ("0 0.5 0.5 0.1 0.1 1.57", "neither"),
        ("0 0.5 0.5 0.1 0.1 0.9 0.8", "could be a triangle"),
    ],
)
def test_damage_is_named_but_only_if_labels_are_wanted(tmp_path, line, cause):
    spec = write_yolo(tmp_path)
    write_text(tmp_path / "labels/val/000002.txt", f"\n{line}\n")
    with pytest.raises(UserError, match=rf"000002\.txt: line 2 .*{cause}"):
        load_dataset(spec)
    assert len(load_dataset(spec, labels=False).records) == 2


def test_without_a_split_the_splits_are_listed(tmp_path):
    with pytest.raises(UserError, match=r"It has: val\.$"):
        load_dataset(write_yolo(tmp_path).removesuffix("@val"))


def test_yaml_runs_no_code(tmp_path):
    spec = write_yolo(tmp_path)
    text = f"val: images/val\nnames: [car, dog]\nx: !!python/object/apply:os.mkdir [{tmp_path}/ran]"
    write_text(tmp_path / "data.yaml", text)
    load_dataset(spec)
    assert not (tmp_path / "ran").exists()
