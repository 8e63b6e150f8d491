"""Reads the columns that a table must have, and proposes flags where it calls them otherwise."""

import re
import shlex
from collections.abc import Mapping, Sequence

from cvrunner.cohort.sheets import (
    ColumnChooser,
    FileOptions,
    HeaderNotFound,
    TableSource,
    TextTable,
    column_name,
    read_sheet,
    sheet_name,
)
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import did_you_mean, truncated_list

# For each role that has a flag, what its column tends to be called, the likeliest first.
LIKELY_NAMES = {
    "image": [r"(image|img|file) ?(file )?(path|name|id|index)s?", "path|file|images|img|(slide|scan|tile)( id)?"],
    "patient": [
        r"(patient|subject|participant|case|person|donor)s? ?(id|no|number|code|barcode|submitter id)?",
        r"pid|mrn|.*\bpatient (id|barcode)",
        r"(lesion|study|sample) ?id|id",
    ],
    "label": [
        r"labels?|target|class|y|y true|truth|ground truth|outcome",
        r"dx|diagnosis|pathology|benign malignant|.*\blabels?",
        r"subtype|category|.*\b(grade|status|class|code|findings?)|group",
    ],
    "time": [
        r"(os|survival|overall survival|follow ?up|fu) ?(time|days|months|years)?|(os )?times?|days|months|years",
        r".*(time|days|months|years)",
    ],
    "event": [
        r"(os|vital|survival) ?(status|event)|events?|status|dea(d|th)|censor(ship|ed)?|cnsr",
        r".*(event|status)",
    ],
}
FOLD_COLUMN = re.compile(r"((k|cv|outer|test|val|validation) ?)?folds?( ?(id|idx|index|no|num|number))?|cv( ?split)?")
LONGEST_NAME = 40


def header_words(name: str) -> str:
    """Returns a header in lower case and without punctuation, so that `Patient_ID` is `patient id`."""
    return re.sub(r"[\W_]+", " ", name.lower()).strip()


def read_columns(
    source: TableSource, required: Mapping[str, str], optional: ColumnChooser, file_options: FileOptions
) -> TextTable:
    """Reads the column that `required` gives for each role, and those that `optional` chooses, by their names."""

    def choose(header: list[str]) -> list[str]:
        if not set(required.values()) <= set(header):
            return []
        return [*required.values(), *optional(header)]

    try:
        return read_sheet(source, choose, file_options)
    except HeaderNotFound as error:
        raise missing_columns_error(source, required, error) from None


def missing_columns_error(source: TableSource, required: Mapping[str, str], error: HeaderNotFound) -> InputError:
    """Returns the error for a table that lacks a required column, with the flags that would probably mend it."""

    def resembles(name: str) -> bool:
        return name in required.values() or any(_likeliest(role, [name]) for role in required)

    header = [cell.strip() for cell in error.closest(resembles) if cell.strip()]
    present = {column_name(cell) for cell in header}
    missing = {role: name for role, name in required.items() if name not in present}
    unused = [cell for cell in header if column_name(cell) not in required.values()]
    flags, advice = [], []
    for role, name in missing.items():
        if name != role or role not in LIKELY_NAMES:  # the user named it
            advice += [did_you_mean(name, unused)] if unused else []
        elif likely := _likeliest(role, unused):
            flags.append(f"--{role}-column {shlex.quote(likely)}")
            unused.remove(likely)
        else:
            advice.append(f"--{role}-column names the {role} column.")
    proposal = [f"Try: {' '.join(flags)}"] if flags else []
    found = truncated_list((column_name(cell)[:LONGEST_NAME] for cell in header), 20) or "nothing"
    problem = (
        f"{sheet_name(source)} needs a header row with {', '.join(dict.fromkeys(required.values()))}. "
        f"It lacks {', '.join(missing.values())}; found: {found}.{error.advice}"
    )
    return InputError("\n".join([" ".join([problem, *advice]), *proposal]))


def _likeliest(role: str, header: Sequence[str]) -> str | None:
    for pattern in LIKELY_NAMES.get(role, ()):
        for cell in header:
            if re.fullmatch(pattern, header_words(cell)):
                return cell
    return None
