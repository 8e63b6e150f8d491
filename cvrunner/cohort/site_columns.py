"""Finds the columns whose names suggest sites, so that the audit can examine them where no flag names them."""

import re
from collections.abc import Iterator
from contextlib import suppress

import pandas as pd

from cvrunner.cohort.blanks import mask_missing
from cvrunner.cohort.cohort import Cohort
from cvrunner.cohort.headers import header_words
from cvrunner.cohort.options import ReadOptions
from cvrunner.cohort.sheets import TableSource, read_sheet
from cvrunner.core.errors import InputError

# Only some words may come first, because `window center` and `days in hospital` are no sites.
SITE_COLUMN = re.compile(
    r"((study|trial|data|source|tissue|clinical|medical|imaging|acquisition|collection|recruit\w+|enrol\w+"
    r"|referring|submitting|contributing|treating) ?)*"
    r"(site|hospital|center|centre|institution|institute|clinic|facility|lab|laboratory|tss)s?"
    r" ?(id|code|name|no|number)?"
)


def possible_sites(
    cohort: Cohort, data: TableSource, listed: pd.DataFrame, options: ReadOptions
) -> dict[str, pd.Series]:
    """Returns the values of each such column, indexed by patient. A patient may have none of them, or several.

    `listed` has the rows of `data` as they were read. A column that a flag gives a role is left out.
    """
    with_roles = set(options.wanted.values())
    tables, found = pd.concat([cohort.images[["patient"]], *_tables(cohort, data, listed, options)]), {}
    tables = tables[tables["patient"].isin(cohort.images["patient"])]
    for name in (name for name in tables if is_site_column(name) and name not in with_roles):
        rows = tables[["patient", name]].dropna().drop_duplicates()
        values = mask_missing(rows.set_index("patient")[name].astype("str")).loc[lambda cells: cells != ""]
        # A hospital number that few patients share is that of a patient's record.
        if 0 < values.nunique() <= values.index.nunique() / 2:
            found[name] = values
    return found


def is_site_column(name: str) -> bool:
    return bool(SITE_COLUMN.fullmatch(header_words(name)))


def _tables(cohort: Cohort, data: TableSource, listed: pd.DataFrame, options: ReadOptions) -> Iterator[pd.DataFrame]:
    """Yields those columns of the table of patients and of the table of images, each beside `patient`."""
    key = "patient" if cohort.is_table_alone else "image"
    ids = options.wanted[key]

    def choose(header: list[str]) -> list[str]:
        sites = list(filter(is_site_column, header))
        return [ids, *sites] if sites and ids in header else []

    if (columns := cohort.patient_columns) is not None:
        yield columns[["patient", *filter(is_site_column, columns)]]
    if isinstance(data, pd.DataFrame) or data.is_file():
        # They are read apart from the others, so that a column that nobody asked for cannot refuse a table.
        with suppress(InputError):
            cells = read_sheet(data, choose, options.file_options).cells
            patients = listed.drop_duplicates(key).set_index(key, drop=False)["patient"]
            yield cells.assign(patient=cells[ids].map(patients))
