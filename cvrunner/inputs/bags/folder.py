"""Finds and checks the bag of each of a cohort's rows."""

from pathlib import Path

import pandas as pd

from cvrunner.cohort.files import ADVICE_ON_MISSING_FILES
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import counted, truncated_list
from cvrunner.inputs.workspace import Workspace
from cvrunner.sources.bag_folder import BagFolder
from cvrunner.sources.bag_manifest import BagManifest


def read_folder(root: Path, workspace: Workspace) -> BagManifest:
    """Returns the manifest of the rows' bags. One error names every row that has no good file of its own."""
    images, say, folder = workspace.cohort.images, workspace.progress.say, BagFolder(root)
    found = folder.match(images["image"].unique())
    missing = [name for name, match in found.items() if not match.files]
    if len(missing) == len(found):
        raise InputError(
            f"{root} has no bag of any row, such as {missing[0]}. It holds {folder.example()}. "
            "See --features and --image-column."
        )
    problems = [f"{root} has no bag of {name}" for name in missing]
    problems += [
        f"{name} could be any of {truncated_list(match.files)} in {root}"
        for name, match in found.items()
        if match.files[1:]
    ]
    files = pd.Series({name: match.files[0] for name, match in found.items() if len(match.files) == 1}, dtype="str")
    for file, sharing in files[files.duplicated(keep=False)].groupby(files):
        problems.append(f"{root / file} is the bag of more than one row: {truncated_list(sharing.index)}")
    if alike := [f"{file} for {name}" for name, file in files.items() if not found[name].is_exact]:
        say(
            f"Warning: {root} has no bag under the own name of {counted(len(alike), 'slide')}, so a bag whose name "
            f"differs only in the extension is used: {truncated_list(alike)}."
        )
    rows = images[images["image"].isin(files.index)]
    folder.fetch(files)
    say(f"Checking {counted(files.nunique(), 'bag')} in {root}.")
    try:
        paths = [root / file for file in rows["image"].map(files)]
        manifest = BagManifest.of(paths, problems, rows["magnification"].tolist())
    except InputError as error:
        raise InputError("\n".join([str(error), *([ADVICE_ON_MISSING_FILES] if missing else [])])) from None
    if silent := manifest.without_origin:
        say(
            f"Note: unlike the others in {root}, these bags do not state how they were made, so that is not checked: "
            f"{truncated_list(path.name for path in silent)}."
        )
    return manifest
