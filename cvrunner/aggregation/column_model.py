"""A logistic regression on a table's columns, such as age and sex. All of it is fitted on one member's training set."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cvrunner.targets.interface import Target
from cvrunner.targets.linear import fit_regression

COLUMNS_C = 1.0


@dataclass(frozen=True)
class ColumnModel:
    """Plain values, which fold.json stores. Its tables hold numbers as floats and categories as text."""

    medians: dict[str, float]  # of the columns of numbers
    categories: dict[str, list[str]]  # of the others
    slopes: list[list[float]]  # (encoded columns, width), with the scaling folded in
    intercepts: list[float]

    @classmethod
    def of_encoding(cls, table: pd.DataFrame) -> "ColumnModel":
        """Without a regression yet."""
        numbers = table.select_dtypes("number")
        medians = {name: float(own.median()) if own.notna().any() else 0.0 for name, own in numbers.items()}
        return cls(
            medians, {name: sorted(table[name].dropna().unique()) for name in table if name not in numbers}, [], []
        )

    @classmethod
    def fit(cls, table: pd.DataFrame, labels: np.ndarray, target: Target) -> "ColumnModel":
        model = cls.of_encoding(table)
        values = model.encoded(table)
        # Only numbers are scaled: scaled too, a rare category would escape the penalty.
        scale, centre = np.ones(values.shape[1]), values.mean(axis=0)
        numbers = values[:, : len(model.medians)]
        scale[: len(model.medians)] = np.where(np.ptp(numbers, axis=0) > 0, numbers.std(axis=0), np.inf)
        slopes, intercepts = fit_regression((values - centre) / scale, labels, None, COLUMNS_C, target)
        slopes /= scale[:, None]
        return replace(model, slopes=slopes.tolist(), intercepts=(intercepts - centre @ slopes).tolist())

    def encoded(self, table: pd.DataFrame) -> np.ndarray:
        """Each number or its median, each category as 0 or 1, and whether each column is blank."""
        numbers = [table[name].fillna(median) for name, median in self.medians.items()]
        one_hot = [table[name] == each for name, known in self.categories.items() for each in known]
        blanks = [table[name].isna() for name in (*self.medians, *self.categories)]
        return np.column_stack([*numbers, *one_hot, *blanks]).astype(np.float64)

    def logits(self, table: pd.DataFrame) -> np.ndarray:
        """(rows, width)"""
        return self.encoded(table) @ np.array(self.slopes) + self.intercepts
