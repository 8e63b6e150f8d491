"""The unit: what carries a label and is scored. It is the patient, or a part of one, such as a lesion or a knee.

A table has a `unit` column only in the second case. Its values need to differ only within a patient.
"""

import numpy as np
import pandas as pd


def unit_columns(table: pd.DataFrame) -> list[str]:
    return ["patient", "unit"] if "unit" in table else ["patient"]


def unit_noun(table: pd.DataFrame) -> str:
    return unit_columns(table)[-1]


def unit_numbers(table: pd.DataFrame) -> np.ndarray:
    """Returns each row's unit, counted from 0 in the order of `units_of`."""
    return table.groupby(unit_columns(table)).ngroup().to_numpy()


def unit_names(table: pd.DataFrame) -> pd.Series:
    """Returns the name of each row's unit, for people to read."""
    return table["patient"] + " " + table["unit"] if "unit" in table else table["patient"]


def units_of(images: pd.DataFrame) -> pd.DataFrame:
    """Returns one row a unit, sorted by id, with whichever of patient, unit, group and label the images have."""
    ids = unit_columns(images)
    return images.filter([*ids, "group", "label"]).drop_duplicates(ids).sort_values(ids, ignore_index=True)
