"""Keeps the rows that `where` asks for, and lists the values of a column."""

from dataclasses import replace

import pandas as pd

from cvrunner.cohort.blanks import mask_missing
from cvrunner.cohort.covariates import as_categories
from cvrunner.cohort.labelling import near_misses
from cvrunner.cohort.labels import named_labels, require_labels
from cvrunner.cohort.listing import Listing
from cvrunner.cohort.options import ReadOptions
from cvrunner.cohort.sheets import HeaderNotFound, TableSource, read_sheet
from cvrunner.core import buckets
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import did_you_mean


def selected(listing: Listing, options: ReadOptions) -> Listing:
    """Returns the listing without the rows that fail any condition. Letter case does not matter."""
    for name, wanted in options.where.items():
        if (cells := _column(listing, name, options)) is not None:
            words = as_categories(cells.fillna(""))
            values = named_labels(wanted, set(words))
            if "where" not in options.may_lack:
                require_labels(f"where.{name}", values, set(words) - {""})
            for word, meant in near_misses(set(words) - set(values), values):
                raise InputError(f"`{name}` holds {word!r}, which is nearly '{meant}', but `where` would leave it out.")
            reason = f"`{name}` is not {' or '.join(wanted)}"
            listing = listing.without(words.isin(values).map({True: "", False: reason}))
        elif "where" not in options.may_lack:
            raise InputError(f"where: there is no column '{name}'. {did_you_mean(name, listing.header)}")
    return replace(listing, covariates=listing.covariates[options.covariates_among(list(listing.covariates))])


def _column(listing: Listing, name: str, options: ReadOptions) -> pd.Series | None:
    if name in listing.covariates:
        return listing.covariates[name].reindex(listing.table.index)
    if (patients := listing.patient_columns) is not None and name in patients:
        return listing.table["patient"].map(patients.set_index("patient", drop=False)[name]).astype("str")
    return listing.table.get(options.key_of(name))


def column_values(data: TableSource, options: ReadOptions, name: str, separator: str | None = None) -> list[str]:
    """Returns the distinct values of a column of either table, in their first spelling. A cell may list several."""
    tables = [(data, options.file_options)] if isinstance(data, pd.DataFrame) or buckets.is_file(data) else []
    tables += [(options.patients.path, options.patients.file_options)] if options.patients else []
    headers: list[str] = []
    for source, file_options in tables:
        try:
            cells = read_sheet(source, lambda header: [name] * (name in header), file_options).cells[name]
        except HeaderNotFound as error:
            headers += error.closest(bool)
            continue
        if separator:
            cells = cells.str.split(separator, regex=False).explode().str.strip("[]{}'\" ").astype("str")
        cells = cells[mask_missing(cells) != ""]
        return cells.groupby(as_categories(cells).to_numpy()).first().str.split().str.join(" ").tolist()
    raise InputError(f"targets: no table has a column '{name}'. {did_you_mean(name, headers)}")
