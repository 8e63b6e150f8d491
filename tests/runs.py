"""Small runs, in this process or as a command."""

import os
import subprocess
import sys
import time

import pandas as pd
import psutil
from PIL import Image
from typer.testing import CliRunner

from cvrunner import study
from cvrunner.cli import app
from cvrunner.cohort.breakhis import read_breakhis
from cvrunner.config import load_config
from cvrunner.files import read_json
from cvrunner.progress import Progress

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
}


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
    """Trains, aggregates and stores, but draws no report. Returns the transcript."""
    progress = progress or Transcript()
    study.run(study.prepare(design, load_config(data=data, out=out, **TINY | settings)), progress, lambda folder: None)
    return progress


def copy_with_other_patients(cohort, patients, copy):
    """These patients keep their ids, but get other pixels and the other label."""
    copy.mkdir()
    for row in read_breakhis(cohort).images.itertuples():
        picture, name = Image.open(cohort / row.image), row.image
        if row.patient in patients:
            picture, name = picture.rotate(90, expand=True).point(lambda v: 255 - v), f"SOB_{'MB'[row.label]}{name[5:]}"
        picture.save(copy / name)


def patients_csv(out):
    from cvrunner.report.stored import read_run
    from cvrunner.run_folder import RunFolder

    return read_run(RunFolder(out)).patients("test").to_csv(index=False)


def fit_facts(out):
    return {path.parent.name: read_json(path) for path in out.glob("fits/*/fit.json")}


def read_table(path):
    return pd.read_csv(path, keep_default_na=False, na_values=[""])


def invoke(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def start_command(*arguments, **environment):
    command = [sys.executable, "-m", "cvrunner", *map(str, arguments)]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return psutil.Popen(command, env=os.environ | environment, start_new_session=True, **output)


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return found
