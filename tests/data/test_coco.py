import json

import pytest
from detectron2.data.transforms import RotationTransform

from oshot_sga.data import load_dataset
from oshot_sga.utils.errors import UserError
from tests.trees import SCENES, boxes_of, coco_content, write_folder, write_text

CLEAN = list(SCENES.values())


@pytest.fixture
def save(tmp_path):
    def save(content, name="labels.json", pictures="images", encoding="utf-8"):
        write_folder(tmp_path / pictures)
        return str(write_text(tmp_path / name, json.dumps(content), encoding))

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_only_what_is_needed_has_to_be_there_and_ids_match_across_types(save, encoding):
    content = coco_content()
    content["images"] = [{"id": "1", "file_name": "000001.jpg"}, *content["images"][1:] * 2]
    for annotation in content["annotations"]:
        del annotation["area"], annotation["iscrowd"]
        annotation.update(id=0, category_id=float(annotation["category_id"]))
    dataset = load_dataset(save(content, encoding=encoding))
    assert [record["image_id"] for record in dataset.records] == ["1", 2]
    assert boxes_of(dataset) == CLEAN


def test_classes_are_in_the_order_of_their_ids_and_crowds_are_not_difficult(save):
    content = coco_content()
    content["categories"] = [{"id": 10, "name": "owl"}, *content["categories"][::-1]]
    content["annotations"][0]["iscrowd"] = True
    dataset = load_dataset(save(content))
    assert dataset.classes == ["car", "dog", "owl"]
    flags = [(a["iscrowd"], a["difficult"]) for a in dataset.records[0]["annotations"]]
    assert flags == [(1, 0), (0, 0)]


@pytest.mark.parametrize("degrees", [0, 30, 90, 135.5, 180, -20])
def test_a_rotated_box_gives_the_upright_box_around_it(save, degrees):
    content = coco_content({"000001": [("car", (40, 30, 80, 50))]})
    content["annotations"][0]["attributes"] = {"occluded": False, "rotation": degrees}
    turn = RotationTransform(96, 128, degrees, expand=False, center=(60, 40))
    (annotation,) = load_dataset(save(content)).records[0]["annotations"]
    assert annotation["bbox"] == pytest.approx(turn.apply_box([[40, 30, 80, 50]])[0])


def test_other_fields_that_change_what_a_box_means(save):
    content = coco_content()
    content["annotations"][0].update(bbox=[10, 10, 60, 50], bbox_mode=0)
    content["annotations"][1].update(ignore=1)
    dataset = load_dataset(save(content))
    assert boxes_of(dataset) == CLEAN
    assert [a["difficult"] for a in dataset.records[0]["annotations"]] == [0, 1]


def test_roboflows_project_category_is_no_class(save):
    content = coco_content()
    for category in content["categories"]:
        category["supercategory"] = "things"
    content["categories"].insert(0, {"id": 0, "name": "things", "supercategory": "none"})
    dataset = load_dataset(save(content, "train/_annotations.coco.json", "train"))
    assert (dataset.classes, boxes_of(dataset)) == (["car", "dog"], CLEAN)


@pytest.mark.parametrize(
    ("name", "pictures", "prefix"),
    [
        ("annotations/instances_default.json", "images/default", ""),
        ("result.json", "images", "images\\"),
        ("result.json", "images", "../../label-studio/media/upload/1/"),
        ("result.json", "images", "C:\\Users\\me\\"),
    ],
)
def test_pictures_are_found_where_tools_put_them(tmp_path, save, name, pictures, prefix):
    content = coco_content()
    for image in content["images"]:
        image["file_name"] = prefix + image["file_name"]
    record = load_dataset(save(content, name, pictures)).records[0]
    assert record["file_name"] == str(tmp_path / pictures / "000001.jpg")


def test_pictures_elsewhere_are_asked_for(tmp_path, save):
    file = save(coco_content(), pictures="far/me@home")
    with pytest.raises(UserError, match="@IMAGE_DIR"):
        load_dataset(file)
    for folder in (tmp_path / "far/me@home", "far/me@home"):
        assert boxes_of(load_dataset(f"{file}@{folder}")) == CLEAN


@pytest.mark.parametrize(
    ("section", "change", "cause"),
    [
        ("annotations", {"bbox": [1, 2, 3]}, 'no "bbox"'),
        ("annotations", {"bbox": [1, 2, None, 4]}, "None where a number"),
        ("annotations", {"bbox": [0.1, 0.2, 0.3, 0.4]}, "fractions"),
        ("annotations", {"bbox_mode": 3}, "bbox_mode"),
        ("annotations", {"rotation": "left"}, "'left' where a number"),
        ("annotations", {"category_id": 0}, "category 0"),
        ("annotations", {"image_id": 9}, "image_id 9"),
        ("categories", {"id": 2}, "'car' and 'dog' both have the id 2"),
        ("categories", {"name": None}, 'no "name"'),
    ],
)
def test_damage_is_named_but_only_if_labels_are_wanted(save, section, change, cause):
    content = coco_content()
    content[section][0].update(change)
    file = save(content)
    with pytest.raises(UserError, match=rf"labels\.json: .*{cause}"):
        load_dataset(file)
    assert len(load_dataset(file, labels=False).records) == 2


def test_two_pictures_with_one_id_are_refused(save):
    content = coco_content()
    content["images"][1]["id"] = "1"
    with pytest.raises(UserError, match="both have the id 1"):
        load_dataset(save(content))


def test_predictions_are_no_data_set(save):
    with pytest.raises(UserError, match="predictions"):
        load_dataset(save([{"image_id": 1}]))
