"""Small runs, in this process or as a command."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from PIL import Image
from typer.testing import CliRunner

import cvrunner
from cvrunner.cli import app
from cvrunner.cohort.reader import read_cohort
from cvrunner.commands.run_study import run_study
from cvrunner.config.loading import load_config
from cvrunner.core.progress import Progress
from cvrunner.engine.recording import study_in_folder
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.stored import read_run
from cvrunner.splits.cross_validation import CrossValidation
from cvrunner.targets.binary import Binary

TINY = {
    "backbones": ["test_resnet"],
    "pretrained": False,
    "image_size": 32,
    "epochs": 2,
    "batch_size": 8,
    "learning_rate": 1e-3,
    "folds": 3,
    "repeats": 1,
    "inner_folds": 2,
    "cpus_per_fit": 1,
    "methods": ["mean", "platt"],
    "executor": "inline",
    "figures": False,
    "report": False,
    "refits": False,
}


RANGES = {"learning_rate": {"loguniform": [1e-4, 3e-2]}, "augmentation_strength": {"uniform": [0, 2]}}
SEARCH = {"search": {"trials": 4, "grace_epochs": 1, "reduction_factor": 2, **RANGES}, "epochs": 4}
OPTUNA = SEARCH | {"search": SEARCH["search"] | {"algorithm": "optuna"}}


class Transcript(Progress):
    def __init__(self, on_change=lambda task: None):
        super().__init__()
        self.lines, self.on_change = [], on_change

    def say(self, line):
        self.lines.append(line)

    def changed(self, task=None):
        if task:
            self.on_change(task)

    def worked(self, kind):
        """The tasks that this command ran, as opposed to reused."""
        return [name for name, task in self.tasks.items() if task.kind == kind and task.cost]


def run_tiny(data, out, design="cv", progress=None, **settings):
    """In this process, unless `executor="ray"`. Returns the transcript."""
    progress = progress or Transcript()
    run_study(study_in_folder(design, load_config(data=data, out=out, **TINY | settings)), progress)
    return progress


@contextmanager
def registered(registry, entry, first=False):
    """As if it had a line in that list: in place of the entry of its name, or else first, or before the last."""
    before, names = registry.copy(), [each.name for each in registry]
    if entry.name in names:
        registry[names.index(entry.name)] = entry
    else:
        registry.insert(0 if first else -1, entry)
    try:
        yield
    finally:
        registry[:] = before


def fix_two_folds(cohort, patch):
    """Every run now has the same two folds of three, whatever its labels. Returns the first's held-out patients."""
    folds = CrossValidation(3, 1, 2, 0).split(read_cohort(cohort).units, Binary()).query("fold < 2")
    patch.setattr(CrossValidation, "split", lambda *_: folds)
    return set(folds.query("fold == 0 and role == 'test'")["patient"])


def copy_with_other_patients(cohort, patients, copy):
    """These patients keep their ids, but get other pixels and the other label."""
    copy.mkdir()
    for row in read_cohort(cohort).images.itertuples():
        picture, name = Image.open(cohort / row.image), row.image
        if row.patient in patients:
            picture, name = picture.rotate(90, expand=True).point(lambda v: 255 - v), f"SOB_{'MB'[row.label]}{name[5:]}"
        picture.save(copy / name)


def patients_csv(out):
    return read_run(RunFolder(out)).patients("test").to_csv(index=False)


def fit_facts(out):
    return {path.parent.name: json.loads(path.read_text()) for path in out.glob("fits/*/fit.json")}


def trials_of(out):
    return read_run(RunFolder(out)).trials


def scratch_files(out):
    return RunFolder(out).scratch.store.names()


def read_table(path):
    return pd.read_csv(path, keep_default_na=False, na_values=[""])


def invoke(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def start_python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    # A shell's background job ignores SIGINT, and its children would too. One that is handled starts as the default.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return psutil.Popen(
            command, cwd=Path(__file__).parents[1], env=os.environ | environment, start_new_session=True, **output
        )
    finally:
        signal.signal(signal.SIGINT, before)


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return found


def clinical_table(cohort, path, changed=()):
    """Synthetic ages, some of them blank, and sexes. The `changed` patients get values that no other has."""
    units = read_cohort(cohort).units
    random = np.random.default_rng(0)
    ages = random.normal(55 + 8 * units["label"], 8).round()
    table = pd.DataFrame({"patient": units["patient"], "age": ages, "sex": random.choice(["F", "M"], len(units))})
    table.loc[::4, "age"] = np.nan
    table.loc[table["patient"].isin(changed), ["age", "sex"]] = 999, "other"
    table.to_csv(path, index=False)
    return path


class Quantile(cvrunner.Rule):
    """A user's rule."""

    name = "quantile"

    def __init__(self, choices=(0.25, 0.5, 0.75)):
        self.choices = choices

    def fit(self, patients, labels):
        def brier(q):
            return np.mean(
                [(self.score(images, {"q": q}) - label) ** 2 for images, label in zip(patients, labels, strict=True)]
            )

        return {"q": min(self.choices, key=brier)}

    def score(self, images, fitted):
        return np.quantile(images.probability, fitted["q"])
