"""Finds what limits the results of a reader study."""

from collections.abc import Iterator

import numpy as np

from cvrunner.cohort.ratings import ReaderStudy
from cvrunner.core.phrases import counted, truncated_list
from cvrunner.evaluation.inference import ALPHA
from cvrunner.evaluation.readers import ReaderResults
from cvrunner.evaluation.readers.metrics import TOO_FEW_CASES
from cvrunner.report.concerns import Concern
from cvrunner.report.readers.wording import PHRASES, comparison, who
from cvrunner.report.wording import p_equals

FEW_READERS, FEW_CASES = 5, 25
FEW_LEVELS = 11  # as in per cent by tens


def concerns(results: ReaderResults) -> list[Concern]:
    study = results.study
    on_ids = "Some ids may be misspelt or rounded. The terminal lists them."
    return [
        *_ratings(results),
        *_doubtful_differences(results),
        *_design(results),
        *_model(study),
        *map(Concern, study.notes),
        *(Concern(on_ids, text_with_ids=" ".join(study.id_warnings)) for _ in study.id_warnings[:1]),
    ]


def _named(study: ReaderStudy, readings: list[tuple[str, str]]) -> str:
    several = len(study.readings) > 1
    return truncated_list(reader + f" under '{condition}'" * several for condition, reader in dict.fromkeys(readings))


def _ratings(results: ReaderResults) -> Iterator[Concern]:
    study = results.study
    means = results.means.pivot(index="condition", columns="metric", values="estimate")
    means = means.reindex(columns=["auroc", "sensitivity", "specificity"])
    for condition in means.index[means["auroc"].fillna((means["sensitivity"] + means["specificity"]) / 2) < 0.5]:
        yield Concern(
            f"The results of {who(condition, study)} are worse than chance.",
            "Higher ratings and scores must mean the positive class. See `--positive` and `--rating-scale`.",
        )
    if study.scale.threshold is None:
        yield Concern(
            "Sensitivity and specificity were not computed, because no rating was named as positive.",
            "Give the lowest one that counts as positive, with `--positive-rating`.",
        )
    elif constant := [
        (condition, reader)
        for condition, readings in study.readings.items()
        for reader, reading in readings.items()
        if len(reading.cases) >= FEW_CASES and len(np.unique(np.asarray(reading.decisions))) == 1
    ]:
        yield Concern(
            f"These readers classified every case alike: {_named(study, constant)}.",
            "Check that all readers used one scale.",
        )


def _doubtful_differences(results: ReaderResults) -> Iterator[Concern]:
    """A claim about all readers cannot be surer than one about these, yet the estimated variances can say so."""
    tests = results.tests
    for row in tests[(tests["p_holm"] < ALPHA) & (tests["p_fixed_readers"] >= ALPHA)].itertuples():
        yield Concern(
            f"Do not rely on the difference in {PHRASES[row.metric]} "
            f"({comparison(row.condition, row.reference, results.study)}). Its interval is narrow because the readers' "
            f"differences happen to be alike: with these readers fixed, the cases give {p_equals(row.p_fixed_readers)}."
        )


def _design(results: ReaderResults) -> Iterator[Concern]:
    study, rows = results.study, results.by_reader
    if len(lacking := rows[rows["note"] == TOO_FEW_CASES]):
        named = _named(study, list(zip(lacking["condition"], lacking["reader"], strict=True)))
        yield Concern(f"These readers rated too few cases of a class, and are left out of what needs it: {named}.")
    if partial := [reader for reader in study.readers if any(reader not in each for each in study.readings.values())]:
        yield Concern(
            f"These readers did not read under every condition: {truncated_list(partial)}. Two conditions are "
            "compared over the readers who read under both."
        )
    if not study.is_fully_crossed:
        yield Concern(
            "Every reader counts equally, and the results assume that the cases which a reader did not rate were no "
            "harder than the others."
        )
    if len(study.readers) < FEW_READERS:
        yield Concern(f"{counted(len(study.readers), 'reader')} say little about how readers differ.")
    for name, of_class in (("positive", study.labels), ("negative", ~study.labels)):
        if (count := len(np.unique(study.groups[of_class]))) < FEW_CASES:
            yield Concern(f"With {count} independent {name} cases, the intervals may be too narrow.")


def _model(study: ReaderStudy) -> Iterator[Concern]:
    if not (model := study.model):
        return
    if model.decisions is None:
        yield Concern(
            "The model has no sensitivity and specificity of its own, because its table has no decisions.",
            "Give a threshold that was fixed beforehand, with `--model-threshold`.",
        )
    if study.scale.is_graded and study.scale.levels <= FEW_LEVELS:
        yield Concern(
            f"The readers used only {study.scale.levels} different ratings, and the ties lower their AUROC. The "
            "difference in AUROC therefore favours the model.",
            "The sensitivity at the readers' specificity does not.",
        )
    if len(np.unique(model.scores)) <= 2:
        yield Concern(
            "The model's scores are only yes and no, so its AUROC and its sensitivity at the readers' specificity "
            "are unfair to it."
        )
    if model.is_cross_validated:
        yield Concern(
            "The model's scores are cross-validated. The intervals take its fitted models as fixed, and so leave out "
            "the variability of training."
        )
