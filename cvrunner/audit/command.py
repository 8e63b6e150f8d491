"""`cvrunner audit`: the checks of a run and the measured leak, without training a backbone."""

from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch

from cvrunner import inputs
from cvrunner.audit.checks import Audit, audit_cohort
from cvrunner.audit.leak import folds_of_images, split_scores
from cvrunner.config import Config
from cvrunner.errors import InputError
from cvrunner.files import table_names, write_table
from cvrunner.progress import Progress
from cvrunner.report.figures.leak import scores_by_split
from cvrunner.report.figures.style import figure_names, styled, write_figure
from cvrunner.run_folder import RunFolder, output_folder
from cvrunner.store import Store
from cvrunner.training.backbones import parse_source
from cvrunner.training.device import best_precision
from cvrunner.training.frozen import embed

BACKBONE = "resnet50.a1_in1k"


def audit(config: Config, out: Path, scores: bool, progress: Progress) -> None:
    if RunFolder(out).record():
        raise InputError(f"--out {out} belongs to a run. Choose another folder.")
    cohort, store = inputs.cohort_of(config, out), output_folder(out)
    of_scores = [*table_names("split_scores"), *figure_names("leak")]
    store.require_free([*table_names("audit", "duplicates"), *(of_scores if scores else [])])
    for line in cohort.describe():
        progress.say(line)
    join = config.duplicates == "join"
    if not scores:
        _report(audit_cohort(cohort, inputs.look_at_images(cohort), join), store, progress)
        return

    source = parse_source((config.backbones or [BACKBONE])[0])
    out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=out) as temporary:
        folder = RunFolder(Path(temporary))
        backbone = inputs.store_backbones([source], config, folder)[source.name]
        pixels = inputs.store_images(cohort, config, folder)
        cohort = _report(audit_cohort(cohort, pixels.looks, join), store, progress).cohort
        folds = folds_of_images(cohort, config)
        progress.say(f"Embedding the images with {source.name}, to score each way to split.")
        gpu, rows = torch.cuda.is_available(), np.arange(len(cohort.images))
        precision = best_precision(gpu) if config.precision == "auto" else config.precision
        features = embed(backbone, precision, rows, pixels.open(), inputs.weights_file(backbone, folder).path, gpu)

    table = split_scores(cohort, folds, features, config.probe_c)
    write_table(store, "split_scores", table)
    with styled():
        size = f"{len(rows):,} {'synthetic ' * cohort.synthetic}images of {len(cohort.patients):,} patients"
        write_figure(scores_by_split(table, source.name, size), store, "leak")
    for unit, own in table.groupby("split_by", sort=False).mean().iterrows():
        progress.say(f"Split by {unit}: image AUROC {own['image_auroc']:.2f}, patient AUROC {own['patient_auroc']:.2f}")
    progress.say(f"Figure: {out / 'leak.png'}")


def _report(done: Audit, store: Store, progress: Progress) -> Audit:
    for finding in done.findings:
        progress.say(f"{'Found' if finding.found else 'Clear'}: {finding.check}. {finding.text}")
    write_table(store, "audit", pd.DataFrame(map(asdict, done.findings)))
    write_table(store, "duplicates", done.duplicates)
    return done
