"""Tests whether the files' encoding, scanner or scale gives the label away. No header's value leaves this module."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import fields

import numpy as np
import pandas as pd

from cvrunner.audit import Finding
from cvrunner.audit.shortcuts import TOO_FEW, cross_validated_auroc
from cvrunner.cohort.cohort import Cohort
from cvrunner.core.units import unit_noun, unit_numbers, units_of
from cvrunner.sources.decoding import map_files, reader_of
from cvrunner.sources.interface import TechnicalTraits
from cvrunner.sources.scan import file_of

CHECK = "Technical traits"
COMMON_VALUES = 30
# The traits that vary share this level. It is strict, because nearly every real cohort has some that vary.
ALPHA = 0.02


def traits_finding(cohort: Cohort) -> Finding:
    return finding_on(cohort, traits_of(cohort))


def traits_of(cohort: Cohort) -> list[TechnicalTraits]:
    files = list(map(file_of, cohort.paths))
    distinct = list(dict.fromkeys(files))
    traits = dict(zip(distinct, map_files(lambda file: reader_of(file).technical_traits(file), distinct), strict=True))
    return [traits[file] for file in files]


def finding_on(cohort: Cohort, traits: Sequence[TechnicalTraits]) -> Finding:
    """Returns whether any kind of trait predicts the label, given each image's traits."""
    noun, units, unit = unit_noun(cohort.images), units_of(cohort.images), unit_numbers(cohort.images)
    scores = {}
    for kind in (each.name for each in fields(TechnicalTraits)):
        if columns := list(_unit_features([getattr(each, kind) for each in traits], unit)):
            if not (score := cross_validated_auroc(np.column_stack(columns), units, cohort.target)):
                return Finding(CHECK, False, TOO_FEW, checked=False)
            scores[kind] = score
    if not scores:
        return Finding(CHECK, False, f"The files state the same encoding, scanner and scale for every {noun}, or none.")
    if found := {kind: score for kind, score in scores.items() if score.p_value < ALPHA / len(scores)}:
        sentences = [
            f"The files' {kind} alone predicts the label, with {noun} {score}." for kind, score in found.items()
        ]
        return Finding(CHECK, True, f"{' '.join(sentences)} A model may learn that instead.")
    tested = "; ".join(f"{kind}, {noun} {score}" for kind, score in scores.items())
    return Finding(CHECK, False, f"None predicts the label beyond what chance allows: {tested}.")


def _unit_features(stated: list[dict[str, Hashable]], unit: np.ndarray) -> Iterator[pd.Series]:
    """Yields each unit's share of every common value of a field, and the mean logarithm of a quantity, if it varies."""
    for _, values in pd.DataFrame(stated).items():
        features = []
        if values.dtype.kind == "f":
            logarithms = np.log(values.where(np.isfinite(values) & (values > 0))).round(3)
            features, values = [logarithms.fillna(logarithms.median()).fillna(0)], logarithms
        codes = pd.Series(pd.factorize(values)[0])
        for feature in (*features, *(codes == code for code in codes.value_counts().index[:COMMON_VALUES])):
            if (means := feature.groupby(unit).mean().round(9)).nunique() > 1:
                yield means
