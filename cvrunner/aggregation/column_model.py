"""A linear model of a table's columns, such as age and sex. All of it is fitted on one member's training set."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from cvrunner.core.fingerprint import bytes_fingerprint
from cvrunner.targets.interface import Target
from cvrunner.targets.linear import Linear
from cvrunner.targets.penalty import AUTO, Penalty, choose_penalty, inverse

USUAL_PENALTY = 1.0
# With more columns than this, the penalty is chosen unless the config sets it.
MANY_COLUMNS = 200
# Replicates with scales of their own are solved together, in stacks of up to so many rows.
STACKED_ROWS = 1000
# Two folds share each member, and the refits repeat both, so a process remembers the penalty of each training set.
_CHOSEN: dict[tuple[Target, int, str], float] = {}


@dataclass(frozen=True)
class ColumnEncoding:
    """An encoding turns a table of floats and text into numbers alone."""

    medians: dict[str, float]  # of the columns of numbers
    categories: dict[str, list[str]]  # of the others

    @classmethod
    def fit(cls, table: pd.DataFrame) -> Self:
        is_number = np.array([each.kind == "f" for each in table.dtypes])
        medians = _medians(table.take(np.flatnonzero(is_number), axis=1).to_numpy(float))
        names = table.columns.to_numpy(object)
        categories = {name: sorted(table[name].dropna().unique()) for name in names[~is_number]}
        return cls(dict(zip(names[is_number], medians.tolist(), strict=True)), categories)

    @property
    def terms(self) -> list[tuple[str, str | None]]:
        """Each encoded column is a column's number (''), one of its categories, or its being blank (None)."""
        one_hot = [(name, each) for name, known in self.categories.items() for each in known]
        blanks = [(name, None) for name in (*self.medians, *self.categories)]
        return [*((name, "") for name in self.medians), *one_hot, *blanks]

    def encoded(self, table: pd.DataFrame) -> np.ndarray:
        """Returns each number or its median, each category as 0 or 1, and whether each column is blank."""
        places = {name: place for place, name in enumerate(table.columns.tolist())}
        numbers = table.take([places[name] for name in self.medians], axis=1).to_numpy(float)
        words = {name: table[name].to_numpy(object, na_value="") for name in self.categories}
        one_hot = [words[name] == each for name, known in self.categories.items() for each in known]
        filled = np.where(np.isnan(numbers), list(self.medians.values()), numbers)
        return np.column_stack([filled, *one_hot, np.isnan(numbers), *(each == "" for each in words.values())])


@dataclass(frozen=True)
class ColumnModel:
    """Each replicate has its own medians and scales.

    With a chosen penalty or many columns, the replicates share those and the penalty instead, as a probe's do.
    """

    encoding: ColumnEncoding
    linear: Linear  # of the encoded columns, with the scaling folded in
    penalty: float = USUAL_PENALTY
    deviations: list[float] = field(default_factory=list)  # of the numbers; an earlier cvrunner did not store them

    @classmethod
    def fit(
        cls,
        table: pd.DataFrame,
        labels: np.ndarray,
        target: Target,
        penalty: Penalty = USUAL_PENALTY,
        groups: np.ndarray | None = None,
        weights: np.ndarray | None = None,
    ) -> Self:
        """Fits once for each row of the (replicates, rows) weights. Choosing the penalty cuts none of the `groups`."""
        encoding, weights = ColumnEncoding.fit(table), np.ones((1, len(labels))) if weights is None else weights
        values, count = encoding.encoded(table), len(encoding.medians)
        centre, scale = _centre_and_scale(values, count)
        if len(weights) > 1 and penalty != AUTO and table.shape[1] <= MANY_COLUMNS:
            linear = _fit_on_own_scales(target, encoding, values, labels, weights, inverse(float(penalty)))
        else:
            varies = np.isfinite(scale)
            varies[0] = True  # a solver needs a column
            scaled = (values[:, varies] - centre[varies]) / scale[varies]
            if penalty == AUTO:
                groups = np.arange(len(labels)) if groups is None else groups
                penalty = _chosen_penalty(target, scaled, labels, groups)
            fitted = target.fit_linear(scaled, labels, weights, inverse(float(penalty)))
            slopes = np.zeros((len(weights), len(scale), target.width))
            slopes[:, varies] = fitted.slopes
            linear = Linear(slopes, fitted.intercepts).unstandardised(centre, scale)
        linear = replace(linear, intercepts=linear.intercepts + target.baseline(linear.logits(values), labels, weights))
        return cls(encoding, linear, float(penalty), values[:, :count].std(axis=0).tolist())

    def logits(self, table: pd.DataFrame) -> np.ndarray:
        """Returns the (replicates, rows, width) logits."""
        return self.linear.logits(self.encoding.encoded(table))

    def save(self) -> dict[str, Any]:
        """Returns a model of one replicate as fold.json holds it."""
        (slopes,), (intercepts,) = self.linear.slopes.tolist(), self.linear.intercepts.tolist()
        fitted = {"slopes": slopes, "intercepts": intercepts, "penalty": self.penalty, "deviations": self.deviations}
        return vars(self.encoding) | fitted

    @classmethod
    def load(cls, facts: dict[str, Any]) -> Self:
        linear = Linear(np.array([facts["slopes"]]), np.array([facts["intercepts"]]))
        model = cls(ColumnEncoding(facts["medians"], facts["categories"]), linear)
        return replace(model, **{key: facts[key] for key in ("penalty", "deviations") if key in facts})


def needs_calibration(penalty: Penalty, columns: int, patients: int) -> bool:
    """Returns whether the regression is calibrated as an arm of images is.

    With more columns than training patients, even the weakest penalty leaves new patients' predictions too alike.
    """
    return penalty == AUTO and columns > patients / 2


def _medians(numbers: np.ndarray) -> np.ndarray:
    """Returns each column's median, or 0 for a blank column. It is many times as fast as `np.nanmedian`."""
    known = np.count_nonzero(~np.isnan(numbers), axis=0)
    middle = np.take_along_axis(np.sort(numbers, axis=0), np.array([known - 1, known]) // 2, axis=0)  # blanks sort last
    return np.nan_to_num(middle.mean(axis=0))


def _centre_and_scale(values: np.ndarray, numbers: int) -> tuple[np.ndarray, np.ndarray]:
    """Only the numbers are scaled, because a rare category would escape the penalty if it were scaled too."""
    scale = np.ones(values.shape[1])
    scale[:numbers] = values[:, :numbers].std(axis=0)
    return values.mean(axis=0), np.where(np.ptp(values, axis=0) > 0, scale, np.inf)


def _fit_on_own_scales(
    target: Target, encoding: ColumnEncoding, values: np.ndarray, labels: np.ndarray, weights: np.ndarray, c: float
) -> Linear:
    """Fits each replicate as if its rows were the whole table, and returns models of the shared `values`."""
    count, shared = len(encoding.medians), np.array(list(encoding.medians.values()))
    blanks = np.arange(count) + values.shape[1] - count - len(encoding.categories)
    numbers = np.where(values[:, blanks], np.nan, values[:, :count])
    slopes, intercepts = [], []
    for stack in np.array_split(weights, min(-(-weights.size // STACKED_ROWS), len(weights))):
        tables, scalings = [], []
        for counts in stack.astype(int):
            rows = np.repeat(np.arange(len(labels)), counts if counts.any() else 1)
            own, shift = values.copy(), _medians(numbers[rows]) - shared
            own[:, :count] += values[:, blanks] * shift
            centre, scale = _centre_and_scale(own[rows], count)
            tables.append((own - centre) / scale)
            scalings.append((centre, scale, shift))
        fitted = target.fit_linear(np.concatenate(tables), np.tile(labels, len(stack)), block_diag(*stack), c)
        for own_slopes, own_intercepts, (centre, scale, shift) in zip(
            fitted.slopes, fitted.intercepts, scalings, strict=True
        ):
            model = Linear(own_slopes[None], own_intercepts[None]).unstandardised(centre, scale)
            model.slopes[0, blanks] += model.slopes[0, :count] * shift[:, None]  # from the shared medians to its own
            slopes.append(model.slopes[0])
            intercepts.append(model.intercepts[0])
    return Linear(np.array(slopes), np.array(intercepts))


def _chosen_penalty(target: Target, values: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> float:
    key = target, len(labels), bytes_fingerprint(np.column_stack([values, labels, groups]).tobytes())
    if key not in _CHOSEN:
        _CHOSEN[key] = choose_penalty(target, values, labels, np.ones(len(labels)), groups)
    return _CHOSEN[key]
