"""Train and score the runs behind the accuracy tables, then hand them to `oshot-sga report`.

    python -m benchmarks.accuracy runs/ [--seeds 0 1 2] [--only baseline ...] [--jobs 2]

It needs voc5, its corrupted copies (benchmarks/corrupt.py), People-Art and haze under
$DETECTRON2_DATASETS. Every figure is from the `#report` halves, which chose no setting.
Finished runs are kept and stopped ones resumed, so it can be started again at any time.
"""

import argparse
import os
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from threading import Semaphore

ART, CLEAN, FOG = "people_art_val", "voc5_val", "voc5_fog_val"
HAZE_TREE = Path(os.environ.get("DETECTRON2_DATASETS", "datasets"), "haze")
NOISE, HAZE = "voc5_noise_val", f"{HAZE_TREE}@val"
CORRUPTED = (FOG, NOISE, "voc5_contrast_val")
ALL = (ART, CLEAN, *CORRUPTED)
SMALL = "--overlay sizes/cpu"
#: Whatever learns from a folder goes on from the baseline, for the same number of steps.
FURTHER = f"{SMALL} MODEL.WEIGHTS @baseline SOLVER.MAX_ITER 1000 SOLVER.BASE_LR 5e-4"
FURTHER += " TEST.ADAPT.STEPS 0"
TAUGHT = "SELF_TRAINING.TEACHER @robust SOLVER.MAX_ITER 2000 SOLVER.BASE_LR 1e-3"
TO_ART, TO_FOG = "DATASETS.TARGET people_art_train", "DATASETS.TARGET voc5_fog_train"
TO_NOISE, TO_HAZE = "DATASETS.TARGET voc5_noise_train", f"DATASETS.TARGET {HAZE_TREE}@train"
#: All of SGA's seeds start from one baseline, so that they show what aligning adds to the spread.
ALIGN = f"{SMALL} MODEL.WEIGHTS @baseline-0 SOLVER.MAX_ITER 800 SOLVER.STEPS (600,)"
ALIGN += " SOLVER.WARMUP_ITERS 20 SOLVER.BASE_LR 5e-4"
LADDER = ("baseline_a", "baseline_b", "sga_g", "sga_l")

#: Each run's arguments and test sets. `@name` is the final checkpoint of an earlier run with the
#: same seed, and `@name-0` that of seed 0.
RUNS = {
    "baseline": (f"baseline {SMALL} TEST.ADAPT.METHOD auto", ALL),
    "full_oshot": (f"full_oshot {SMALL}", ALL),
    "full_oshot_auto": (
        "full_oshot --eval-only MODEL.WEIGHTS @full_oshot TEST.ADAPT.METHOD auto",
        CORRUPTED,
    ),
    "robust": ("robust", ALL),
    "source_only": (f"ablations/source_only {ALIGN}", (NOISE, HAZE, FOG, ART, CLEAN)),
    "sga_noise": (f"sga {ALIGN} {TO_NOISE}", (NOISE, CLEAN)),
    "sga_haze": (f"sga {ALIGN} {TO_HAZE}", (HAZE, CLEAN)),
    "sga_fog": (f"sga {ALIGN} {TO_FOG}", (FOG, CLEAN)),
    "sga_art": (f"sga {ALIGN} {TO_ART}", (ART, CLEAN)),
    **{f"{rung}_noise": (f"ablations/{rung} {ALIGN} {TO_NOISE}", (NOISE,)) for rung in LADDER},
    "sga_joint_noise": (f"sga {ALIGN} {TO_NOISE} SGA.HARDNESS joint", (NOISE,)),
    "sga_deep_noise": (f"sga --overlay ablations/authors_sga {ALIGN} {TO_NOISE}", (NOISE,)),
    "further": (f"ablations/source_only {FURTHER}", (ART, CLEAN, FOG)),
    "self_training_art": (f"self_training {FURTHER} {TO_ART}", (ART, CLEAN)),
    "self_training_fog": (f"self_training {FURTHER} {TO_FOG}", (FOG, CLEAN)),
    "taught_art": (f"self_training {FURTHER} {TO_ART} {TAUGHT}", (ART, CLEAN)),
}
COMMAND = [sys.executable, "-m", "oshot_sga_cli"]


def run(name: str, seed: int, root: Path, earlier: dict[str, Future], slots: Semaphore) -> None:
    arguments, test_sets = RUNS[name]
    folder, words = root / f"{name}-{seed}", arguments.split()
    if (folder / "results.json").exists():
        return
    for place, word in enumerate(words):
        if word.startswith("@"):
            needed = word[1:] if "-" in word else f"{word[1:]}-{seed}"
            if needed in earlier:
                earlier[needed].result()
            words[place] = str(root / needed / "model_final.pth")
    settings = {
        "DATASETS.TRAIN": "voc5_train",
        "DATASETS.TEST": [f"{test_set}#report" for test_set in test_sets],
        "RUN_NAME": name,
        "SEED": seed,
        "OUTPUT_DIR": folder,
    }
    words += [str(part) for setting in settings.items() for part in setting]
    with slots, (root / f"{name}-{seed}.log").open("a") as log:
        print(f"Running {folder}", file=sys.stderr)
        command = [*COMMAND, "train", "--resume", "--config-file", *words]
        subprocess.run(command, stdout=log, stderr=log, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--only", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    args = parser.parse_args()
    args.root.mkdir(parents=True, exist_ok=True)
    slots = Semaphore(args.jobs)
    started: dict[str, Future] = {}
    with ThreadPoolExecutor(len(RUNS) * len(args.seeds)) as pool:
        for seed in sorted(args.seeds):
            for name in (name for name in RUNS if name in args.only):
                job = pool.submit(run, name, seed, args.root, dict(started), slots)
                started[f"{name}-{seed}"] = job
    for future in started.values():
        future.result()
    subprocess.run([*COMMAND, "report", args.root, "--output", args.root / "report"], check=True)


if __name__ == "__main__":
    main()
