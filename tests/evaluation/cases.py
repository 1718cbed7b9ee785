"""Constructed and random ground truth and detections. Boxes are x, y, width, height."""

import json

import numpy as np
import torch
from detectron2.structures import Boxes, Instances
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from oshot_sga.data import Dataset
from oshot_sga.evaluation import RunEvaluator
from oshot_sga.evaluation.scoring import Scorer

CLASSES = ("cat", "dog", "bus")
SIDE = 200
A, B, FAR = [10, 10, 40, 40], [100, 10, 40, 40], [150, 150, 20, 20]


def thing(name, box, crowd=0, difficult=0):
    return {"name": name, "box": box, "iscrowd": crowd | difficult, "difficult": difficult}


def found(name, box, score=0.9):
    return {"category_name": name, "bbox": box, "score": score}


def corners(box):
    x, y, width, height = box
    return [x, y, x + width, y + height]


def dataset_of(truth, classes=CLASSES, name="toy", folder="."):
    records = [
        {
            "file_name": f"{folder}/{i}.png",
            "image_id": i,
            "height": SIDE,
            "width": SIDE,
            "annotations": [
                {**each, "bbox": corners(each["box"]), "category_id": classes.index(each["name"])}
                for each in things
            ],
        }
        for i, things in enumerate(truth)
    ]
    return Dataset(name, records, list(classes), True)


def scores_of(truth, entries, class_names=CLASSES):
    scorer = Scorer(dataset_of(truth), class_names)
    detections = scorer.detections(entries)
    return scorer.scores(detections, scorer.match(detections))


def perfect(truth):
    return [[found(each["name"], each["box"]) for each in things] for things in truth]


def random_case(seed, pictures=30, skill=0.7, crowd=0.0, difficult=0.0):
    """Objects in cells of their own, with loose, doubled, mislabelled and stray detections."""
    random = np.random.default_rng(seed)
    truth, entries = [], []
    for _ in range(pictures):
        things, detections = [], []
        for cell in random.permutation(4)[: random.integers(4)].tolist():
            box = [cell % 2 * 100 + 20, cell // 2 * 100 + 20, *random.uniform(30, 60, 2).tolist()]
            name = str(random.choice(CLASSES))
            flags = int(random.random() < crowd), int(random.random() < difficult)
            things.append(thing(name, box, *flags))
            for _ in range(random.integers(3)):
                label = name if random.random() < skill else str(random.choice(CLASSES))
                loose = np.abs(box + random.normal(0, 6, 4)).tolist()
                detections.append(found(label, loose, random.random()))
        stray = random.uniform(5, 100, 4).tolist()
        detections.append(found(str(random.choice(CLASSES)), stray, random.random() / 2))
        truth.append(things)
        entries.append(detections)
    return truth, entries


def coco_of(truth, file_names=None, ids=(0, 1, 2)):
    annotations = [
        {
            "image_id": i,
            "category_id": ids[CLASSES.index(each["name"])],
            "bbox": each["box"],
            "area": each["box"][2] * each["box"][3],
            "iscrowd": each["iscrowd"],
        }
        for i, things in enumerate(truth)
        for each in things
    ]
    names = file_names or [f"{i}.png" for i in range(len(truth))]
    return {
        "info": {},
        "images": [
            {"id": i, "file_name": name, "height": SIDE, "width": SIDE}
            for i, name in enumerate(names)
        ],
        "annotations": [{"id": i + 1, **each} for i, each in enumerate(annotations)],
        "categories": [{"id": i, "name": name} for i, name in zip(ids, CLASSES, strict=True)],
    }


def write_coco(folder, truth, file_names=None, ids=(0, 1, 2)):
    coco = coco_of(truth, file_names, ids)
    for image in coco["images"]:
        path = folder / image["file_name"]
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (SIDE, SIDE), "lightblue").save(path)
    (folder / "labels.json").write_text(json.dumps(coco))
    return f"{folder / 'labels.json'}@{folder}"


def pycocotools_ap(labels, predictions, kind="bbox"):
    """AP and AP50 as COCO's own tools give them for two files."""
    coco = COCO(str(labels))
    run = COCOeval(coco, coco.loadRes(str(predictions)), kind)
    run.evaluate(), run.accumulate(), run.summarize()
    return (100 * run.stats[:2]).tolist()


def instances_of(entries, class_names=CLASSES):
    return Instances(
        (SIDE, SIDE),
        pred_boxes=Boxes(torch.tensor([corners(each["bbox"]) for each in entries])),
        scores=torch.tensor([each["score"] for each in entries]),
        pred_classes=torch.tensor([class_names.index(each["category_name"]) for each in entries]),
    )


def outputs_of(by_steps, class_names=CLASSES):
    """What AdaptiveDetector would return for each picture, from {step count: entries}."""
    outputs = []
    for picture in zip(*by_steps.values(), strict=True):
        instances = [instances_of(entries, class_names) for entries in picture]
        outputs.append(
            {
                "instances": instances[-1],
                "trajectory": dict(zip(by_steps, instances, strict=True)),
                "proposals": Instances((SIDE, SIDE), proposal_boxes=instances[0].pred_boxes),
                "seconds": {steps: 0.25 * (steps + 1) for steps in by_steps},
                "fell_back": False,
                "takes_steps": True,
            }
        )
    return outputs


def evaluate_run(dataset, by_steps, **options):
    evaluator = RunEvaluator(dataset, **options)
    evaluator.process(dataset.records, outputs_of(by_steps, dataset.classes))
    return evaluator.evaluate()
