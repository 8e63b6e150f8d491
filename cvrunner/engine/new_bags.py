"""Finds the bags of the patients that a finished run is to score."""

import shutil
from collections.abc import Mapping
from os import PathLike
from pathlib import Path

import numpy as np

from cvrunner.cluster.node import Node
from cvrunner.cohort.cohort import Cohort
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import counted, truncated_list
from cvrunner.core.progress import Progress
from cvrunner.core.store import Store
from cvrunner.engine.bag_intake import copy_bytes, copy_name, shared_bags, survey_bags
from cvrunner.models.learners import learner_named
from cvrunner.runs.record import RunRecord
from cvrunner.sources.bags.bag_store import BagStore

HERE = Node("this process", [])


def new_folders(record: RunRecord, given: object) -> dict[str, Path]:
    """Of each arm of bags: the run's own, unless `given` has DIR, ARM=DIR, a list of those, or a mapping."""
    own = {name: folder for name in record.backbones if (folder := record.settings_of(name).features)}
    if given and not own:
        raise InputError("--features: this run has no arm of feature files.")
    named: dict[str, Path] = {}
    for arm, text in _pairs(given, own):
        if arm is None and len(set(own.values())) > 1:
            raise InputError(
                f"The run has several folders of features. Give each as ARM=DIR, of: {truncated_list(own)}."
            )
        if (arm := arm or next(iter(own))) not in own:
            raise InputError(f"--features: the arms of feature files are {truncated_list(own)}, not '{arm}'.")
        if arm in named:
            raise InputError(f"--features names two folders for the arm {arm}.")
        named[arm] = Path(text).expanduser()
    # Arms that shared a folder still do.
    moved = {own[arm]: folder for arm, folder in named.items()}
    return {arm: named.get(arm) or moved.get(folder, folder) for arm, folder in own.items()}


def _pairs(given: object, arms: Mapping[str, Path]) -> list[tuple[str | None, str | PathLike]]:
    if isinstance(given, Mapping):
        return list(given.items())
    pairs: list[tuple[str | None, str | PathLike]] = []
    for text in map(str, given if isinstance(given, list | tuple) else filter(None, [given])):
        arm = next((arm for arm in arms if text.startswith(f"{arm}=")), None)
        if not arm and "=" in text and not Path(text).is_dir():
            arm = text.partition("=")[0]
        pairs.append((arm, text.removeprefix(f"{arm}=") if arm else text))
    return pairs


class NewBags:
    def __init__(self, cohort: Cohort, record: RunRecord, given: object, inputs: Store, progress: Progress) -> None:
        folders, self._record, self._inputs = new_folders(record, given), record, inputs
        self.surveys = survey_bags(cohort.images["image"], folders, progress)
        for arm, survey in self.surveys.items():
            if survey.width != (width := record.backbones[arm].arguments["width"]):
                raise InputError(
                    f"The bags in {folders[arm]} have {counted(survey.width, 'feature')}, but the arm {arm} was "
                    f"trained on {width:,}. They must come from the same extractor."
                )

    def arm(self, name: str) -> BagStore | np.ndarray:
        """As its fits read them, so that a bag gets the very logit that it would have got in the run."""
        learner, survey = learner_named(self._record.arms[name].learner), self.surveys[name]
        if learner.reads == "features":
            return survey.means
        needed, free = copy_bytes(learner, survey), shutil.disk_usage(self._inputs.root).free
        if needed > free and not self._inputs.exists(copy_name(learner, survey)):
            raise InputError(
                f"A working copy of the bags needs {needed / 1e9:.1f} GB, but {self._inputs.root.parent} has "
                f"{free / 1e9:.1f} GB free. Set TMPDIR to a larger disk, or score fewer patients at once."
            )
        return shared_bags(learner, survey, self._inputs).open(HERE)
