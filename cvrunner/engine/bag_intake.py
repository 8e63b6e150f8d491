"""Finds and checks each row's bag in each folder of features, and puts the bags where fits can read them."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from cvrunner.cluster.node import SharedFile
from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import fingerprint
from cvrunner.core.phrases import counted, truncated_list
from cvrunner.core.progress import Progress
from cvrunner.core.store import Store
from cvrunner.engine.on_node import SharedBags, SharedFeatures
from cvrunner.models.learners.interface import Learner
from cvrunner.sources.bags.bag_folder import BagFolder
from cvrunner.sources.bags.bag_manifest import BagManifest
from cvrunner.sources.bags.bag_store import BagIndex, write_bags


def survey_bags(names: pd.Series, folders: Mapping[str, Path], progress: Progress) -> dict[str, BagManifest]:
    """Of each arm. `names` is the cohort's `image` column. One error names every bad bag of every folder."""
    found = {folder: _find(names, BagFolder(folder)) for folder in folders.values()}
    surveys, errors = {}, []
    for folder, (paths, problems) in found.items():
        progress.say(f"Checking {counted(len(set(paths)), 'bag')} in {folder}.")
        try:
            surveys[folder] = BagManifest.of(paths, problems)
        except InputError as error:
            errors.append(str(error))
    if errors:
        raise InputError("\n".join(dict.fromkeys(errors)))
    return {arm: surveys[folder] for arm, folder in folders.items()}


def _find(names: pd.Series, folder: BagFolder) -> tuple[list[Path], list[str]]:
    """The files, and the problems of the rows that have no one file of their own."""
    found = {name: folder.find(name) for name in names.unique()}
    if not any(found.values()):
        raise InputError(
            f"{folder.root} has no bag of any row, such as {names.iloc[0]}. It holds {folder.example()}. "
            "See --features and --image-column."
        )
    problems = [f"{folder.root} has no bag of {name}" for name, files in found.items() if not files]
    problems += [
        f"{name} could be any of {truncated_list(files)} in {folder.root}" for name, files in found.items() if files[1:]
    ]
    files = pd.Series({name: own[0] for name, own in found.items() if len(own) == 1}, dtype="str")
    for file, sharing in files[files.duplicated(keep=False)].groupby(files):
        problems.append(f"{folder.root / file} is the bag of more than one row: {truncated_list(sharing.index)}")
    return [folder.root / file for file in names.map(files).dropna()], problems


def copy_bytes(learner: Learner, survey: BagManifest) -> int:
    """Of what `shared_bags` writes."""
    return BagIndex.of(survey).total_bytes if learner.reads == "bags" else 4 * survey.width * len(survey.bags)


def copy_name(learner: Learner, survey: BagManifest) -> str:
    return f"features-{fingerprint(learner.reads, survey.hashes)}"


def shared_bags(learner: Learner, survey: BagManifest, inputs: Store) -> SharedBags | SharedFeatures:
    """The whole bags or their means, as the learner reads them. Arms on one folder share the file."""
    name = copy_name(learner, survey)
    if not inputs.exists(name):
        with inputs.writing(name) as file:
            if learner.reads == "bags":
                write_bags(file, survey)
            else:
                np.save(file, survey.means)
    shared = SharedFile(name, inputs.path(name))
    return SharedBags(shared, BagIndex.of(survey)) if learner.reads == "bags" else SharedFeatures(shared)
