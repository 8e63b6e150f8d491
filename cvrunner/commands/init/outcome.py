"""Guesses which columns of a table hold the outcome, and of what kind it is."""

import re

import pandas as pd

from cvrunner.cohort.covariates import as_categories, number_table
from cvrunner.cohort.follow_up import ANSWERS, DAYS, REVERSED_NAME
from cvrunner.cohort.headers import LIKELY_NAMES, header_words
from cvrunner.cohort.labels import MAX_GRADES, STANDARD_LABELS, normalise_label
from cvrunner.cohort.sheets import column_name
from cvrunner.commands.init.columns import UnknownTable, named_like
from cvrunner.commands.init.lines import Entry
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import counted, did_you_mean, naturally_sorted, truncated_list
from cvrunner.targets.interface import MAX_CLASSES

NEGATIVE_WORDS = re.compile(r"(?i)normal|healthy|controls?|benign|good|alive|absent|wt|wild.?type|neg|low|no(ne?)?\b.*")
UNIT_NAMES = [r"side|eye|knee|laterality|.*\bleft\b.*", r"(lesion|nodule|visit|exam|study)( id)?"]
HORIZONS_IN_YEARS = (10, 5, 3, 2, 1)
SEPARATOR = "|"


def outcome_entries(table: UnknownTable, label_column: str | None) -> list[Entry]:
    """Returns the keys of the outcome. A column that is plainly called the label goes before a time to an event."""
    if label_column:
        spellings = {column_name(name): name for name in table.cells}
        if not (label := spellings.get(column_name(label_column))):
            advice = did_you_mean(label_column, table.cells)
            raise InputError(f"--label-column: {table.path} has no column '{label_column}'. {advice}")
        return [Entry("label_column", label), *_of_label(table, label)]
    labels = [name for name in named_like(LIKELY_NAMES["label"], table.others) if table.known(name).nunique() > 1]
    if named_like([r"(.* )?x"], table.others):  # beside which `y` is a coordinate
        labels = [name for name in labels if header_words(name) != "y"]
    if not named_like(LIKELY_NAMES["label"][:1], labels) and (follow_up := _follow_up(table)):
        return _of_survival(table, *follow_up)
    if labels:
        others = f"Or {truncated_list(labels[1:], 4)}" if labels[1:] else "`init --label-column` takes another"
        return [Entry.guess("label_column", labels[0], f"by its name. {others}"), *_of_label(table, labels[0])]
    findings = [name for name in table.others if set(as_categories(table.known(name))) == {"0", "1"}]
    if table.image and len(findings) > 1:
        return [Entry.guess("targets", findings, "each of these holds 0 and 1")]
    advice = f"repeat init with --label-column and one of {truncated_list(table.others, 8)}"
    return [Entry.to_do("label_column", "COLUMN", advice)]


def _of_label(table: UnknownTable, label: str) -> list[Entry]:
    return [*_kind(table, label), *_blanks(table, [label]), *_unit(table, label)]


def _kind(table: UnknownTable, label: str) -> list[Entry]:
    cells = table.known(label)
    words = cells.groupby(as_categories(cells)).transform("first")  # each in the spelling of its first row
    if words.str.contains(SEPARATOR, regex=False).any():
        separator = Entry.guess("label_separator", SEPARATOR, "some cells hold several labels")
        findings = words.str.split(SEPARATOR).explode().str.strip().value_counts().index
        commonest = min(findings, key=lambda word: bool(NEGATIVE_WORDS.fullmatch(word)))
        return [separator, Entry.guess("positive", commonest, f"the commonest finding of {truncated_list(findings)}")]
    found = naturally_sorted(words)
    held = f"it holds {truncated_list(found, 6)}"
    if len(found) < 2:
        return [Entry.to_do("outcome", "binary", f"`{label}` needs at least two different labels")]
    if set(map(normalise_label, found)) <= set(STANDARD_LABELS):
        return []
    if len(found) == 2:
        counts = words.value_counts()
        positive = min(found, key=lambda word: (bool(NEGATIVE_WORDS.fullmatch(word)), counts[word]))
        return [Entry.guess("positive", positive, held)]
    if table.is_numeric(label):
        if len(found) > MAX_GRADES:
            return [Entry.guess("outcome", "continuous", f"it holds {len(found):,} different numbers")]
        return [Entry.guess("outcome", "ordinal", f"{held}. If they have no order, write multiclass")]
    if len(found) > MAX_CLASSES:
        return [Entry.to_do("positive", "LABEL", f"there are too many labels to keep apart: {held}")]
    return [Entry.guess("outcome", "multiclass", f"{held}. For grades, write ordinal and list `classes`")]


def _blanks(table: UnknownTable, names: list[str]) -> list[Entry]:
    lacking = len(table.cells) - len(pd.concat(map(table.known, names), axis=1, join="inner"))
    return [Entry.guess("blank_labels", "exclude", f"leaves out {counted(lacking, 'row')}")] if lacking else []


def _unit(table: UnknownTable, label: str) -> list[Entry]:
    """Finds what carries the label, if a patient's rows differ in it."""
    if not table.patient:
        return []
    words = as_categories(table.known(label))

    def differing(*names: str) -> int:
        return int((words.groupby([table.cells[name] for name in (str(table.patient), *names)]).nunique() > 1).sum())

    if not (patients := differing()):
        return []
    unit = next((name for name in named_like(UNIT_NAMES, table.others) if not differing(name)), "image")
    return [Entry.guess("unit", unit, f"the label differs between the rows of {counted(patients, 'patient')}")]


def _follow_up(table: UnknownTable) -> tuple[str, str] | None:
    """Returns the columns of a time and its event. Of several times, the event's own is taken to be its neighbour."""
    events = [name for name in named_like(LIKELY_NAMES["event"], table.others) if table.known(name).nunique() > 1]
    times = [name for name in named_like(LIKELY_NAMES["time"], table.others) if not named_like([r"age\b.*"], [name])]
    if not (events and (times := list(filter(table.is_numeric, times)))):
        return None
    place = table.others.index
    return min(times, key=lambda name: (abs(place(name) - place(events[0])), place(name))), events[0]


def _of_survival(table: UnknownTable, time: str, event: str) -> list[Entry]:
    found = naturally_sorted(as_categories(table.known(event)))
    entries = [
        Entry.guess("outcome", "survival", "there is a time and an event. `init --label-column` takes a label"),
        Entry.guess("time_column", time, "by its name"),
        Entry.guess("event_column", event, f"it holds {truncated_list(found, 6)}"),
    ]
    if REVERSED_NAME.search(header_words(event)) and set(found) & set(ANSWERS):
        entries.append(Entry.to_do("event", 0, "say which value is the event. In CLAM's `censorship` it is 0"))
    return [*entries, _horizon(table, time), *_blanks(table, [time, event])]


def _horizon(table: UnknownTable, time: str) -> Entry:
    """Proposes a round time that at least half of the rows were followed to."""
    median = float(number_table(table.known(time).to_frame()).iloc[:, 0].median())
    reason = f"the median time is {median:.4g}. Choose it before you see results"
    units = [unit for unit in DAYS if unit in header_words(time)]
    for years in HORIZONS_IN_YEARS if len(units) == 1 else ():
        if years * DAYS["years"] <= median * DAYS[units[0]]:
            return Entry.guess("horizon", counted(years, "year"), reason)
    rounded = float(f"{median:.2g}")
    return Entry.guess("horizon", int(rounded) if rounded.is_integer() else rounded, reason)
