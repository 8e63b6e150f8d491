"""A linear model of a table's columns, such as age and sex. All of it is fitted on one member's training set."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cvrunner.targets.interface import Target

COLUMNS_C = 1.0


@dataclass(frozen=True)
class ColumnModel:
    """Its fields are plain values, which fold.json stores. It reads numbers as floats and categories as text."""

    medians: dict[str, float]  # of the columns of numbers
    categories: dict[str, list[str]]  # of the others
    slopes: list[list[float]]  # (encoded columns, width), with the scaling folded in
    intercepts: list[float]

    @classmethod
    def fit_encoding(cls, table: pd.DataFrame) -> "ColumnModel":
        """Returns a model that can encode such a table, but has no coefficients yet."""
        numbers = table.select_dtypes("number")
        medians = {name: float(column.median()) if column.notna().any() else 0.0 for name, column in numbers.items()}
        categories = {name: sorted(table[name].dropna().unique()) for name in table if name not in numbers}
        return cls(medians, categories, [], [])

    @classmethod
    def fit(cls, table: pd.DataFrame, labels: np.ndarray, target: Target) -> "ColumnModel":
        model = cls.fit_encoding(table)
        values = model.encoded(table)
        # Only numbers are scaled, because a rare category would escape the penalty if it were scaled too.
        scale, centre = np.ones(values.shape[1]), values.mean(axis=0)
        numbers = values[:, : len(model.medians)]
        scale[: len(model.medians)] = np.where(np.ptp(numbers, axis=0) > 0, numbers.std(axis=0), np.inf)
        linear = target.fit_linear((values - centre) / scale, labels, np.ones((1, len(labels))), COLUMNS_C)
        linear = linear.unstandardised(centre, scale)
        return replace(model, slopes=linear.slopes[0].tolist(), intercepts=linear.intercepts[0].tolist())

    def encoded(self, table: pd.DataFrame) -> np.ndarray:
        """Returns each number or its median, each category as 0 or 1, and whether each column is blank."""
        numbers = [table[name].fillna(median) for name, median in self.medians.items()]
        one_hot = [table[name] == each for name, known in self.categories.items() for each in known]
        blanks = [table[name].isna() for name in (*self.medians, *self.categories)]
        return np.column_stack([*numbers, *one_hot, *blanks]).astype(np.float64)

    def logits(self, table: pd.DataFrame) -> np.ndarray:
        """Returns the (rows, width) logits."""
        return self.encoded(table) @ np.array(self.slopes) + self.intercepts
