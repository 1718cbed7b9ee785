"""Tiny data sets in the official layouts.

A scene is a list of `(class name, (x0, y0, x1, y1))`, 0-based and continuous, and `scenes` maps
ids to scenes. Objects are painted bright on a dark picture. The writers of the formats that are
given by path return the DATASET.
"""

import json
import random
from xml.sax.saxutils import escape

import numpy as np
from PIL import Image

SIZE = (128, 96)
SCENES = {
    "000001": [("car", (10, 10, 60, 50)), ("dog", (70, 40, 120, 90))],
    "000002": [("dog", (0, 20, 40, 96))],
}


def random_scenes(count, seed=0, classes=("car", "dog", "person"), size=SIZE):
    rng = random.Random(seed)

    def box():
        width, height = (rng.randint(side // 4, side // 2) for side in size)
        x, y = rng.randint(0, size[0] - width), rng.randint(0, size[1] - height)
        return x, y, x + width, y + height

    return {
        f"{index:06d}": [(rng.choice(classes), box()) for _ in range(rng.randint(1, 3))]
        for index in range(1, count + 1)
    }


def boxes_of(dataset):
    """A loaded data set as a list of scenes."""
    return [
        [
            (dataset.classes[a["category_id"]], tuple(round(value, 2) for value in a["bbox"]))
            for a in record["annotations"]
        ]
        for record in dataset.records
    ]


def write_text(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def write_picture(path, scene=(), size=SIZE, **options):
    pixels = np.full((size[1], size[0], 3), 30, np.uint8)
    for name, box in scene:
        x0, y0, x1, y1 = (max(0, round(value)) for value in box)
        pixels[y0:y1, x0:x1] = random.Random(name).choices(range(150, 256), k=3)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def voc_xml(scene, size=SIZE, difficult=()):
    """`difficult` holds class names."""
    objects = "".join(
        f"<object><name>{escape(name)}</name><difficult>{int(name in difficult)}</difficult>"
        f"<bndbox><xmin>{x0 + 1}</xmin><ymin>{y0 + 1}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax>"
        "</bndbox></object>"
        for name, (x0, y0, x1, y1) in scene
    )
    stated = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>" if size else ""
    return f"<annotation>{stated}{objects}</annotation>"


def write_voc(root, scenes=SCENES, split="test", size=SIZE, suffix=".jpg", difficult=()):
    """Also the layout of Clipart, Comic, Watercolor and Social Bikes. Call it once a split."""
    for image_id, scene in scenes.items():
        write_picture(root / "JPEGImages" / f"{image_id}{suffix}", scene, size)
        write_text(root / "Annotations" / f"{image_id}.xml", voc_xml(scene, size, difficult))
    write_text(root / "ImageSets/Main" / f"{split}.txt", "\n".join(scenes) + "\n")
    return f"{root}@{split}"


def write_folder(root, scenes=SCENES, size=SIZE):
    for image_id, scene in scenes.items():
        write_picture(root / f"{image_id}.jpg", scene, size)
    return str(root)


def _classes(scenes):
    return sorted({name for scene in scenes.values() for name, _ in scene})


def coco_content(scenes=SCENES, size=SIZE):
    classes = _classes(scenes)
    objects = [(n, *item) for n, scene in enumerate(scenes.values(), 1) for item in scene]
    return {
        "images": [
            {"id": number, "file_name": f"{image_id}.jpg", "width": size[0], "height": size[1]}
            for number, image_id in enumerate(scenes, 1)
        ],
        "categories": [{"id": number, "name": name} for number, name in enumerate(classes, 1)],
        "annotations": [
            {
                "id": number,
                "image_id": image,
                "category_id": classes.index(name) + 1,
                "bbox": [x0, y0, x1 - x0, y1 - y0],
                "area": (x1 - x0) * (y1 - y0),
                "iscrowd": 0,
            }
            for number, (image, name, (x0, y0, x1, y1)) in enumerate(objects, 1)
        ],
    }


def write_coco(root, scenes=SCENES, split="val2017", size=SIZE):
    """Image ids count from 1."""
    write_folder(root / split, scenes, size)
    content = json.dumps(coco_content(scenes, size))
    return str(write_text(root / "annotations" / f"instances_{split}.json", content))


def yolo_text(scene, classes, size=SIZE):
    width, height = size
    return "".join(
        f"{classes.index(name)} {(x0 + x1) / 2 / width:.6f} {(y0 + y1) / 2 / height:.6f} "
        f"{(x1 - x0) / width:.6f} {(y1 - y0) / height:.6f}\n"
        for name, (x0, y0, x1, y1) in scene
    )


def write_yolo(root, scenes=SCENES, split="val", size=SIZE):
    classes = _classes(scenes)
    write_folder(root / "images" / split, scenes, size)
    for image_id, scene in scenes.items():
        write_text(root / "labels" / split / f"{image_id}.txt", yolo_text(scene, classes, size))
    file = write_text(
        root / "data.yaml", f"{split}: images/{split}\nnames: {json.dumps(classes)}\n"
    )
    return f"{file}@{split}"


def write_people_art(root, scenes, split="val"):
    """Ids are `style/name`. A picture without people has no annotation file."""
    for image_id, scene in scenes.items():
        write_picture(root / "JPEGImages" / f"{image_id}.jpg", scene)
        if scene:
            write_text(root / "Annotations" / f"{image_id}.jpg.xml", voc_xml(scene))
    lines = [f"{image_id}.jpg {1 if scene else -1}\n" for image_id, scene in scenes.items()]
    write_text(root / "Annotations" / f"person_{split}.txt", "".join(lines))


def write_photo_art(root, folder, boxes):
    """One class: `folder` is like `028.camel`, and `boxes` maps `028p_0001` to its corners."""
    lines = []
    for name, corners in boxes.items():
        write_picture(root / folder / f"{name}.jpg", [(folder, box) for box in corners])
        lines += [f"{name}.jpg {a + 1} {b + 1} {c - a} {d - b}\n" for a, b, c, d in corners]
    write_text(root / "gt_bb" / f"{folder[:3]}.txt", "".join(lines))


def write_cityscapes(root, instances, split="val", scene="ulm_000000_000019", fog=()):
    """One scene: `instances` maps ids (26001 is a car) to boxes; later ones cover earlier ones."""
    city = scene.partition("_")[0]
    ids = np.full(SIZE[::-1], 7, np.uint16)
    for instance, (x0, y0, x1, y1) in instances.items():
        ids[y0:y1, x0:x1] = instance
    file = root / "gtFine" / split / city / f"{scene}_gtFine_instanceIds.png"
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(ids).save(file)
    objects = list(instances.items())
    write_picture(root / "leftImg8bit" / split / city / f"{scene}_leftImg8bit.png", objects)
    for beta in fog:
        name = f"{scene}_leftImg8bit_foggy_beta_{beta}.png"
        write_picture(root / "leftImg8bit_foggy" / split / city / name, objects)


def write_kitti(root, scenes):
    """Class names are KITTI's: Car, Van, DontCare and so on."""
    for image_id, scene in scenes.items():
        write_picture(root / "training/image_2" / f"{image_id}.png", scene)
        lines = [
            f"{name} 0.00 0 -1.57 {x0:.2f} {y0:.2f} {x1:.2f} {y1:.2f} 1.6 1.7 3.6 -1 2 46 -1.5\n"
            for name, (x0, y0, x1, y1) in scene
        ]
        write_text(root / "training/label_2" / f"{image_id}.txt", "".join(lines))


def write_detrac(root, sequence, frames, part="Train", weather="night", ignored=()):
    """One sequence: `frames` maps frame numbers to the corners of their vehicles."""

    def box(x0, y0, x1, y1):
        return f'<box left="{x0}" top="{y0}" width="{x1 - x0}" height="{y1 - y0}"/>'

    body = ""
    for number, boxes in frames.items():
        picture = root / f"Insight-MVT_Annotation_{part}" / sequence / f"img{number:05d}.jpg"
        write_picture(picture, [("car", corners) for corners in boxes])
        targets = "".join(f"<target>{box(*corners)}</target>" for corners in boxes)
        body += f'<frame num="{number}"><target_list>{targets}</target_list></frame>'
    write_text(
        root / f"DETRAC-{part}-Annotations-XML" / f"{sequence}.xml",
        f'<sequence name="{sequence}"><sequence_attribute sence_weather="{weather}"/>'
        f"<ignored_region>{''.join(box(*corners) for corners in ignored)}</ignored_region>"
        f"{body}</sequence>",
    )
