"""Telling the seeds of one experiment from different experiments under one name."""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

_NAMED_KEYS = 2  # a label names more only where it needs them
_LONGEST_VALUE = 40
_NAMED_FIRST = ("MODEL.WEIGHTS", "DATASETS.", "SELF_TRAINING.", "TEST.", "SOLVER.")


class Trial(NamedTuple):
    """A run, as far as one label in a table or plot is concerned."""

    folder: Path
    seed: int
    settings: Mapping[str, Any]  # empty if they are not known
    outcome: Mapping[Any, Any]  # two trials are one result if they agree wherever both have a key


def tell_apart(trials: Sequence[Trial]) -> list[str]:
    """What to add to each one's name, such as ` [SOLVER.BASE_LR=0.01]`.

    Those that get the same text are seeds of one experiment, or the same result twice.
    """
    experiments: dict[str, list[int]] = defaultdict(list)
    for i, trial in enumerate(trials):
        experiments[_text(trial.settings)].append(i)
    differences = _differences([trials[own[0]].settings for own in experiments.values()])
    notes: dict[int, list[str]] = {}
    for own, difference in zip(experiments.values(), differences, strict=True):
        clashes = {
            trials[i].seed for i, j in combinations(own, 2) if _contradict(trials[i], trials[j])
        }
        # Without settings, one repeated seed casts doubt on all.
        unsure = clashes and not trials[own[0]].settings
        apart = [i for i in own if unsure or trials[i].seed in clashes]
        folders = dict(zip(apart, _folder_names([trials[i].folder for i in apart]), strict=True))
        notes |= {i: [*difference, folders[i]] if i in folders else difference for i in own}
    return [f" [{', '.join(notes[i])}]" if notes[i] else "" for i in range(len(trials))]


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:6]


def _contradict(one: Trial, other: Trial) -> bool:
    shared = one.outcome.keys() & other.outcome.keys()
    return one.seed == other.seed and any(one.outcome[k] != other.outcome[k] for k in shared)


def _differences(experiments: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    """For each of several different settings, a few KEY=VALUE that no other has."""
    known = [each for each in experiments if each]
    values = {key: _values(key, known) for key in sorted({key for each in known for key in each})}
    differing = sorted(
        (key for key in values if len(set(values[key])) > 1),
        key=lambda key: [not key.startswith(prefix) for prefix in _NAMED_FIRST],
    )

    def kinds(keys: Sequence[str]) -> int:
        return len({tuple(values[key][i] for key in keys) for i in range(len(known))})

    named: list[str] = []
    while differing and (len(named) < _NAMED_KEYS or kinds(named) < len(known)):
        named.append(max(differing, key=lambda key: kinds([*named, key])))
        differing.remove(named[-1])
    more = [f"and {len(differing)} more"] if differing else []
    notes = iter([*(f"{key}={values[key][i]}" for key in named), *more] for i in range(len(known)))
    unknown = ["settings unknown"] if known else []
    return [next(notes) if each else unknown for each in experiments]


def _values(key: str, experiments: Sequence[Mapping[str, Any]]) -> list[str]:
    """Each one's value of `key`, as short as keeps different values different."""
    exact = [_text(each[key]) if key in each else "unset" for each in experiments]
    plain = [text.replace('"', "") or "none" for text in exact]
    short = [x if len(x) <= _LONGEST_VALUE else f"...{x[3 - _LONGEST_VALUE :]}" for x in plain]
    return short if len(set(short)) == len(set(exact)) else list(map(digest, exact))


def _folder_names(folders: Sequence[Path]) -> list[str]:
    """Each path from where they part ways."""
    paths = [folder.resolve() for folder in folders]
    root = os.path.commonpath([path.parent for path in paths]) if paths else ""
    return [str(path.relative_to(root)) for path in paths]


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False)
