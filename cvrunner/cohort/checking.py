"""Checks a list of images, and makes it a cohort. One message lists every problem."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from cvrunner.cohort.blanks import AMBIGUOUS_MISSING, mask_missing
from cvrunner.cohort.cohort import MAX_IMAGES, MAX_UNITS, NO_MAGNIFICATION, Cohort
from cvrunner.cohort.covariates import unit_covariates
from cvrunner.cohort.files import with_files
from cvrunner.cohort.ids import group_column_warning
from cvrunner.cohort.labelling import LabelParser, ParsedLabels
from cvrunner.cohort.labels import normalise_label
from cvrunner.cohort.listing import Listing, name_rows
from cvrunner.cohort.options import IMAGE_ROLES, ReadOptions
from cvrunner.cohort.periods import DATE_KEY
from cvrunner.cohort.spellings import class_spellings, image_type_spellings, spellings_of
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import bullets, counted, quoted, truncated_lines, truncated_list
from cvrunner.core.units import unit_columns, unit_names, unit_noun, units_of

MAX_MAGNIFICATIONS = 64
FIRST_COLUMNS = ("image", "patient", "unit", "group", "label", "magnification")
ADVICE_ON_TWO_LABELS = (
    "If the label belongs to a lesion, a side or a slide, name that column with --unit, or give --unit image. "
    "Splits still keep each patient whole."
)


def build_cohort(listing: Listing, options: ReadOptions) -> Cohort:
    """Returns the checked cohort, or raises one InputError that lists every problem."""
    if len(listing.table) > MAX_IMAGES:
        raise InputError(f"{listing.name} lists more than {MAX_IMAGES:,} images, which is the limit.")
    image_types = listing.table.get("magnification", pd.Series([], dtype="str")).unique()
    listing, words = replace(listing, table=_with_blanks(listing.table, options)), None
    labelling = options.labelling
    label_cells = cells = listing.table.filter(labelling.roles)
    listing = replace(listing, table=listing.table.drop(columns=["label", *labelling.roles], errors="ignore"))
    if len(cells.columns):
        words = labelling.parse(cells)
        joined = {"label" if key in labelling.roles else key: name for key, name in listing.joined.items()}
        table, notes = listing.table.assign(label=words.labels), [*listing.notes, *words.notes]
        listing = replace(listing, table=table, notes=notes, joined=joined).without(words.reasons)

    rows, first_held_out_date = len(listing.table), None
    if options.date_cut:
        dates, first_held_out_date, reasons = options.date_cut.apply(listing.table)
        listing = replace(listing, table=listing.table.assign(**{DATE_KEY: dates})).without(reasons)
    listing, file_problems, advice = with_files(listing, options)
    if words and len(listing.table) < rows:  # a label that only those rows had is none of the cohort's
        words = labelling.without_exclusions().parse(cells.loc[listing.table.index])
    problems = [*_blank_cells(listing, options), *file_problems]
    table = _with_units(listing.table, options)
    if not (listing.files_checked or listing.is_table_alone):
        problems += truncated_lines(_repeated_files(table, listing))
    labels, target = pd.Series(), None
    if words and len(given := table.index[table["label"] != ""]):
        try:
            labels, target = labelling.labels(replace(words, labels=table["label"]), given)
        except InputError as error:
            problems.append(str(error))
    for key in ("group", options.site_key):
        problems += truncated_lines(_conflicts(table, table[key], ["patient"])) if key in table else []
    two_labels = truncated_lines(_conflicts(table, pd.Series(labels, name="label"), unit_columns(table)))
    if two_labels and labelling.varies_by_row and "unit" not in table:
        note = (
            f"Some patients have several values of the label, so each {listing.noun} is scored, as under --unit image."
        )
        table, two_labels, listing = (
            table.assign(unit=table["image"]),
            [],
            replace(listing, notes=[*listing.notes, note]),
        )
    if problems := [*problems, *two_labels, *_exceeded_limits(table)]:
        advice += _advice_on_blanks(table, words)
        if two_labels and "unit" not in table:
            advice.append(ADVICE_ON_TWO_LABELS)
        raise InputError("\n".join([bullets(f"{listing.name} cannot be used:", problems), *advice, *listing.notes]))

    notes = list(listing.notes)
    if "group" in table and not listing.files_checked and (warning := group_column_warning(table)):
        notes.append(warning)
    images = _sorted_table(table.assign(label=labels) if words else table, listing.files_checked)
    cells, images = listing.covariates.reindex(images.index), images.reset_index(drop=True)
    columns = unit_covariates(images, cells.reset_index(drop=True), listing.patient_columns)
    if listing.is_table_alone and len(images) > (units := len(units_of(images))):
        notes.append(
            f"The table has {len(images):,} rows for {counted(units, unit_noun(images))}, whose numbers were averaged. "
            "To score each row, give --unit image."
        )
    known, target = words.known if words else [], target or labelling.unlabelled_target
    cohort = Cohort(listing.root, images, target, listing.synthetic, notes, known, options.site_key, listing.left_out)
    cohort = replace(cohort, has_image_files=options.has_image_files, is_table_alone=listing.is_table_alone)
    spellings = spellings_of(listing.spelt_header, {*options.wanted.values(), *(() if columns is None else columns)})
    # A column that is only called Label or Patient adds nothing to the report's own words.
    spellings = {name: text for name, text in spellings.items() if name not in FIRST_COLUMNS}
    spellings |= image_type_spellings(image_types, set(images["magnification"]))
    if target.predicts_classes and "label" in label_cells:
        separator = labelling.label_separator if isinstance(labelling, LabelParser) else None
        spellings |= class_spellings(label_cells["label"], separator, target.classes)
    return replace(cohort, patient_columns=columns, first_held_out_date=first_held_out_date, spellings=spellings)


def _with_blanks(table: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    """Returns the table with missing values as empty text, and without optional columns that hold nothing else."""
    label_roles = "label", *options.labelling.roles
    if options.ignores_groups:
        table = table.drop(columns="group", errors="ignore")
    cells = {key: mask_missing(table[key]) for key in table.columns.difference([*IMAGE_ROLES, *label_roles])}
    if "group" in table:  # a patient called NA may be a group of its own
        cells["group"] = cells["group"].mask(table["group"] == table["patient"], table["group"])
    if "magnification" in table:
        cells["magnification"] = _magnifications(mask_missing(table["magnification"], AMBIGUOUS_MISSING))
    table = table.assign(**cells)
    optional = [key for key in (*label_roles, "group", "magnification") if key in table and key not in options.needed]
    empty = {key for key in optional if (mask_missing(table[key], AMBIGUOUS_MISSING) == "").all()}
    return table.drop(columns=table.columns.intersection([*empty, *(label_roles if empty & {*label_roles} else ())]))


def _magnifications(cells: pd.Series) -> pd.Series:
    """Returns 40, 40.0, 40x, x40 and `40 ×` as 40X. Other categories are only normalised in case and spacing."""
    names = cells.map({cell: normalise_label(cell).upper() for cell in cells.unique()}).astype("str")
    number = names.str.extract(r"^[X×]? ?(\d+(?:[.,]\d+)?(?:E[+-]\d\d)?) ?[X×]?$")[0].str.replace(",", ".")
    return number.dropna().map(lambda text: f"{float(text):.12g}X").reindex(names.index).fillna(names).astype("str")


def _blank_cells(listing: Listing, options: ReadOptions) -> Iterator[str]:
    table = listing.table
    # One of a scan's sequences is enough to name its mask.
    for key in table.columns.drop(["mask"] * ("sequence" in table), errors="ignore"):
        blank, name = table[table[key] == ""], options.labelling.described if key == "label" else f"`{key}`"
        if key in listing.joined:
            lines = [f"patient {who}: {name} is blank in {listing.joined[key]}" for who in blank["patient"].unique()]
        else:
            lines = [f"{name_rows([row])}: {name} is blank" for row in blank.index]
        yield from truncated_lines(lines)


def _advice_on_blanks(table: pd.DataFrame, words: ParsedLabels | None) -> Iterator[str]:
    if words and (table["label"] == "").any():
        yield "`blank_labels: exclude` leaves out the rows without a label."
        if words.blanks:
            yield f"These count as blank, unless a flag names them as a class: {quoted(words.blanks)}."


def _with_units(table: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    """Returns the table with the columns of --unit joined into one `unit` column."""
    if not (keys := options.unit_keys):
        return table
    unit = table[keys[0]].str.cat([table[key] for key in keys[1:]], " / ") if keys[1:] else table[keys[0]]
    return table.drop(
        columns=list(set(keys) - {*FIRST_COLUMNS, options.site_key, *(options.scans.columns if options.scans else ())})
    ).assign(unit=unit)


def _repeated_files(table: pd.DataFrame, listing: Listing) -> Iterator[str]:
    """Describes each file that is listed twice. One image may still show several units of its patient."""
    names = table["image"][table["image"] != ""]
    # By the file itself, so that links and other spellings of a path count too.
    files = names.map(lambda name: name if "\0" in name else str((listing.root / name).resolve()))
    repeated = files[files.duplicated(keep=False)]
    for _, rows in table.loc[repeated.index].groupby(repeated, sort=False):
        if rows["patient"].nunique() > 1 or rows.duplicated(unit_columns(rows)).any():
            yield f"{name_rows(rows.index.tolist())}: {rows['image'].iloc[0]} is listed more than once"


def _conflicts(table: pd.DataFrame, values: pd.Series, ids: list[str]) -> Iterator[str]:
    """Describes each patient or unit with more than one of `values`. Two labels of one class do not conflict."""
    rows = table.loc[values.index].assign(value=values)
    rows = rows[(rows["value"] != "") & (rows[ids] != "").all(axis=1)]
    conflicting = rows[rows.groupby(ids)["value"].transform("nunique") > 1]
    for _, unit_rows in conflicting.groupby(ids):
        cells = unit_rows[values.name]
        shown = (f"'{cell}' ({name_rows(places.index.tolist())})" for cell, places in cells.groupby(cells))
        name = unit_names(unit_rows[ids]).iloc[0]
        yield f"{ids[-1]} {name} has more than one `{values.name}`: {truncated_list(shown)}"


def _exceeded_limits(table: pd.DataFrame) -> Iterator[str]:
    if "magnification" in table and (kinds := table["magnification"].nunique()) > MAX_MAGNIFICATIONS:
        yield f"`magnification` has {kinds:,} values; the limit is {MAX_MAGNIFICATIONS}"
    if "unit" in table and (units := len(table.drop_duplicates(unit_columns(table)))) > MAX_UNITS:
        yield f"there are {units:,} units; the limit is {MAX_UNITS:,}"


def _sorted_table(table: pd.DataFrame, keep_rows: bool) -> pd.DataFrame:
    defaults = {"group": table["patient"], "magnification": NO_MAGNIFICATION}
    table = table.assign(**{key: value for key, value in defaults.items() if key not in table})
    first = [name for name in FIRST_COLUMNS if name in table]
    table = table[[*first, *table.columns.difference(first)]]
    order = ["patient", "magnification", "image", *unit_columns(table)[1:]]
    return table if keep_rows else table.sort_values(order)
