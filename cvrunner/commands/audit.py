"""`cvrunner audit`: the checks of a run and the measured leak, without training a backbone."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd

from cvrunner.audit.checks import Audit
from cvrunner.audit.leak import folds_of_images, split_scores
from cvrunner.cohort.cohort import Cohort
from cvrunner.config.config import Config
from cvrunner.core.errors import InputError
from cvrunner.core.formats import table_files, table_names
from cvrunner.core.progress import Progress
from cvrunner.core.store import Store
from cvrunner.core.units import unit_noun
from cvrunner.engine.decoded import decode_cohort, temporary_inputs
from cvrunner.engine.intake import Intake, inspect_cohort
from cvrunner.models.device import best_precision, has_card
from cvrunner.models.embedding import embed
from cvrunner.models.networks import choose_backbone, fetch
from cvrunner.report.figures.split_scores import scores_by_split
from cvrunner.report.figures.style import figure_files, figure_names, styled
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.ownership import output_store
from cvrunner.splits.cross_validation import CrossValidation

BACKBONE = "resnet50.a1_in1k"
OF_CHECKS = table_names("audit", "duplicates")
OF_SCORES = [*table_names("split_scores"), *figure_names("leak")]


def audit(config: Config, cohort: Cohort, out: Path, scores: bool, progress: Progress) -> None:
    if RunFolder(out).record():
        raise InputError(f"--out {out} belongs to a run. Choose another folder.")
    store = output_store(out)
    store.require_free(OF_CHECKS + OF_SCORES if scores else OF_CHECKS)
    for line in cohort.describe():
        progress.say(line)
    if not scores:
        _write_checks(inspect_cohort(cohort, config, progress).audit, store, progress)
        return

    if cohort.has_image_files:
        intake, name, features = _embedded(config, cohort, store, progress)
    else:
        intake = inspect_cohort(cohort, config, progress)
        _write_checks(intake.audit, store, progress)
        name, features = next((f"the mean of {arm}", survey.means) for arm, survey in intake.surveys.items())

    folds = folds_of_images(intake.cohort, _scheme(config))
    table = split_scores(intake.cohort, folds, features, config.probe_c)
    store.write_all(table_files("split_scores", table))
    noun = unit_noun(cohort.images)
    for block, own in table.groupby("split_by", sort=False).mean().iterrows():
        progress.say(f"Split by {block}: image AUROC {own['image_auroc']:.2f}, {noun} AUROC {own['patient_auroc']:.2f}")
    store.remove(*figure_names("leak"))
    if config.figures:
        kind = f"synthetic {cohort.row_noun}s" if cohort.synthetic else f"{cohort.row_noun}s"
        about = f"{len(features):,} {kind} of {len(cohort.group_of):,} patients"
        with styled():
            store.write_all(figure_files("leak", scores_by_split(table, name, about, noun)))
        progress.say(f"Figure: {out / 'leak.png'}")


def _scheme(config: Config) -> CrossValidation:
    return CrossValidation(config.folds, config.repeats, config.inner_folds, config.seed)


def _embedded(config: Config, cohort: Cohort, store: Store, progress: Progress) -> tuple[Intake, str, np.ndarray]:
    """Writes the checks on the way. Gives the backbone's name, and its features."""
    choice = choose_backbone((config.backbones or [BACKBONE])[0], config.backbone_options)
    size = config.image_size if "image_size" in config.model_fields_set else choice.image_size or config.image_size
    backbone, weights = fetch(choice, size, config.pretrained, config.seed)
    store.root.mkdir(parents=True, exist_ok=True)
    with temporary_inputs(store.root) as inputs:
        intake = inspect_cohort(cohort, config, progress, lambda scale: decode_cohort(cohort, scale, (size, 1), inputs))
        _write_checks(intake.audit, store, progress)
        folds_of_images(intake.cohort, _scheme(config))  # refuses too small a cohort before the slow part

        progress.say(f"Embedding the images with {choice.name}, to score each way to split.")
        assert intake.decoded
        gpu, rows = has_card(), np.arange(len(cohort.images))
        precision = best_precision(gpu) if config.precision == "auto" else config.precision
        return intake, choice.name, embed(backbone, precision, rows, intake.decoded.open(), weights, gpu)


def _write_checks(done: Audit, store: Store, progress: Progress) -> None:
    for finding in done.findings:
        progress.say(f"{finding.verdict}: {finding.check}. {finding.text}")
    store.write_all(table_files("audit", pd.DataFrame(map(asdict, done.findings))))
    store.write_all(table_files("duplicates", done.duplicates))
