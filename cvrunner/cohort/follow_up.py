"""Reads a time to an event as people hold it: the event in any words, and the time as a number or as two dates."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cvrunner.cohort.blanks import mask_missing
from cvrunner.cohort.covariates import are_numbers, as_categories
from cvrunner.cohort.dates import DATE, days_between
from cvrunner.cohort.headers import header_words
from cvrunner.cohort.labelling import Labelling, ParsedLabels
from cvrunner.cohort.labels import labels_with_rows, named_labels, require_labels
from cvrunner.cohort.measurements import numbers_by_row
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import counted, plain_number, quoted, truncated_list
from cvrunner.targets.interface import Target
from cvrunner.targets.survival import Survival

DAYS = {"days": 1, "weeks": 7, "months": 365.25 / 12, "years": 365.25}
UNIT_NAMES = {"days": "d|days?", "weeks": "w|wks?|weeks?", "months": "m|mos?|months?", "years": "y|yrs?|years?"}

# These say yes or no, and so mean an event or none only by the name of their column.
ANSWERS = {"1": True, "true": True, "t": True, "yes": True, "y": True}
ANSWERS |= {"0": False, "false": False, "f": False, "no": False, "n": False}
EVENT_WORDS = re.compile(r"1 ?:.+|dead|deceased|died|death|event|recurred|recurrence|relapsed?|progress(ed|ion)")
CENSORED_WORDS = re.compile(
    r"0 ?:.+|alive|living|censored|no (event|recurrence|relapse|progression)|(disease|event) ?free"
)
# In such a column, yes may mean that there was no event, as in CLAM's `censorship` and in CDISC's CNSR.
REVERSED_NAME = re.compile(r"cens|cnsr|alive|living|surviv(ed|or)|free$|control$|^(survival|surv)$")
NO_FOLLOW_UP = "the follow-up was censored at time 0"


@dataclass(frozen=True)
class FollowUpParser(Labelling):
    """Parses the columns of time and event. The config keys of the same names explain the fields."""

    time_column: str = "time"
    event_column: str = "event"
    start_column: str | None = None
    time_unit: str | None = None
    horizon: float | str | None = None
    event: Sequence[str] = ()
    censored: Sequence[str] = ()
    exclude: Sequence[str] = ()
    blank_labels: str = "error"
    run: Survival | None = None  # of the run that is to score these patients

    @property
    def roles(self) -> tuple[str, ...]:
        return ("time", "event", "start") if self.start_column else ("time", "event")

    @property
    def described(self) -> str:
        return " or ".join(f"`{name}`" for name in (self.start_column, self.time_column, self.event_column) if name)

    @property
    def unlabelled_target(self) -> Target:
        return self.run or Survival()

    def parse(self, cells: pd.DataFrame) -> ParsedLabels:
        """Returns each label as text, such as `214.0 censored`."""
        if lacking := [role for role in self.roles if role not in cells]:
            raise InputError(f"The table has no column of the {lacking[0]}. Name it with --{lacking[0]}-column.")
        words = mask_missing(as_categories(cells["event"]), self._named(set(as_categories(cells["event"]))))
        excluded = named_labels(self.exclude, set(words))
        if not self.run:
            require_labels("--exclude", excluded, set(words) - {""})
        stays = ~words.isin(excluded)
        is_event, notes = self._events(words[stays & (words != "")])
        times, more = self._times(cells[stays])
        is_event, times = is_event.reindex(cells.index), times.reindex(cells.index)

        is_known = is_event.notna() & times.notna()
        labels = times.map(repr) + is_event.map({True: " event", False: " censored"}).astype("str")
        reasons = ("the event is '" + words + "'").mask(stays, "")
        reasons = reasons.mask((times == 0) & is_event.eq(False), NO_FOLLOW_UP)
        if self.blank_labels == "exclude":
            reasons = reasons.mask(stays & ~is_known, "the time or the event is blank")
        if at_once := int(((times == 0) & is_event.eq(True)).sum()):
            notes.append(f"There is an event at time 0 in {counted(at_once, 'row')}. It counts as the earliest.")
        known = sorted(set(words[is_event.eq(True)]))
        return ParsedLabels(labels.where(is_known, "").astype("str"), reasons, known, [], [*notes, *more])

    def labels(self, words: ParsedLabels, rows: pd.Index) -> tuple[pd.Series, Target]:
        times, status = words.labels[rows].str.partition(" ")[[0, 2]].T.to_numpy()
        labels = pd.Series(times.astype(float) * np.where(status == "event", 1, -1), rows)
        marked = f"{quoted(words.known).replace(', ', ' or ')} in the column {self.event_column}" if words.known else ""
        if self.run:
            return labels, replace(self.run, event=marked)
        return labels, Survival(horizon=self._horizon(labels), time_unit=self._unit, event=marked)

    def _named(self, found: set[str]) -> list[str]:
        return named_labels([*self.event, *self.censored, *self.exclude], found)

    def _events(self, words: pd.Series) -> tuple[pd.Series, list[str]]:
        """Returns whether each row had the event, and a warning if their reading goes against the column's name."""
        found, name = set(words), self.event_column
        events, censored = set(named_labels(self.event, found)), set(named_labels(self.censored, found))
        if both := events & censored:
            raise InputError(f"{quoted(both)} cannot be both --event and --censored.")
        if not self.run and found:
            require_labels("--event", events, found)
            require_labels("--censored", censored, found)
        is_reversed = bool(REVERSED_NAME.search(header_words(name)))
        meaning = dict.fromkeys(events, True) | dict.fromkeys(censored, False)
        others = found - set(meaning)
        # Where the user says that 0 is the event or that 1 is none, no other answer has its usual sense.
        is_usual = all(ANSWERS.get(word, is_event) == is_event for word, is_event in meaning.items())
        is_no = is_usual and any(ANSWERS.get(word) is False for word in others)
        if bool(events) != bool(censored) and len(others) == 1 and found & set(meaning) and not (censored and is_no):
            meaning[others.pop()] = not events
        elif is_reversed and (answers := others & set(ANSWERS)):
            raise InputError(
                f"In a column called `{name}`, {quoted(answers)} could mean either an event or none: in CLAM's "
                "`censorship`, 1 means that there was no event. Say which value is the event, as in `--event 0`."
            )
        for word in others:
            if EVENT_WORDS.fullmatch(word) or CENSORED_WORDS.fullmatch(word):
                meaning[word] = bool(EVENT_WORDS.fullmatch(word))
            # Beside a named event, 1 may be another kind of event, or none as in R's coding of 1 and 2.
            elif word in ANSWERS and is_usual and not (events and ANSWERS[word]):
                meaning[word] = ANSWERS[word]
        if not found <= set(meaning):
            raise InputError(
                f"`{name}` holds {labels_with_rows(words)}, and the meaning of {quoted(found - set(meaning))} is not "
                "known. Name every value with --event or --censored, or leave its rows out with --exclude. Competing "
                "events are not modelled: to count one as censored overstates the risk."
            )
        doubtful = [word for word in found if meaning[word] and ANSWERS.get(word)] if is_reversed else []
        warning = f"{quoted(doubtful)} in `{name}` counts as an event, as you said. In CLAM's tables it means none."
        return words.map(meaning).astype(object), [warning] if doubtful else []

    def _times(self, cells: pd.DataFrame) -> tuple[pd.Series, list[str]]:
        """Returns the times, which are NaN where blank. They are in the run's unit, with a note, if there is a run."""
        given = pd.Series(mask_missing(cells["time"]), name=self.time_column)
        if self.start_column:
            times = days_between(pd.Series(mask_missing(cells["start"]), name=self.start_column), given)
        else:
            others = given[(given != "") & ~are_numbers(given)]
            if len(others) and others.str.contains(DATE).all():
                raise InputError(
                    f"`{self.time_column}` holds dates. Name the date that they count from: --start-column."
                )
            times = numbers_by_row(given, "Correct them, or make them blank.")
        if len(negative := times.index[times < 0]):
            before = f" is before `{self.start_column}`" if self.start_column else " is negative"
            raise InputError(
                f"`{self.time_column}`{before} in {counted(len(negative), 'row')}: {truncated_list(negative)}. Correct "
                "them, or make them blank."
            )
        wanted = self.run.time_unit if self.run else ""
        if wanted and self._unit not in ("", wanted):
            return times * DAYS[self._unit] / DAYS[wanted], [f"The times were turned from {self._unit} into {wanted}."]
        if self.run and wanted != self._unit:
            return times, [
                f"The times were taken to be in the run's unit{f', {wanted}' * bool(wanted)}. See --time-unit."
            ]
        return times.abs(), []  # which mends a -0

    @property
    def _unit(self) -> str:
        """This is the unit of the times, if the config or the name of their column gives it."""
        if self.start_column:
            return "days"
        words = self.time_unit or header_words(self.time_column)
        found = [unit for unit in DAYS if re.search(rf"{unit}|\b({UNIT_NAMES[unit].partition('|')[2]})\b", words)]
        return found[0] if len(found) == 1 else ""

    def _horizon(self, labels: pd.Series) -> float:
        """Returns the horizon in the unit of the times."""
        if self.horizon is None:
            median = f"{plain_number(labels.abs().median())} {self._unit}".strip()
            raise InputError(
                "Say at what time the risk is wanted, as in `--horizon 1825` or `--horizon '5 years'`. The median of "
                f"these times is {median}."
            )
        number, unit = horizon_parts(self.horizon)
        if unit and not self._unit:
            raise InputError(f"The horizon is in {unit}. Say what `{self.time_column}` is in, with --time-unit.")
        return round(number * DAYS[unit] / DAYS[self._unit], 9) if unit else number


def horizon_parts(horizon: float | str) -> tuple[float, str]:
    """Returns the number and any unit of a horizon such as `1825` or `5 years`, or raises ValueError."""
    parts = re.fullmatch(r"(\d+(?:\.\d*|,\d{1,2})?) ?-?([a-z]*)", str(horizon).strip().lower())
    units = [unit for unit, names in ({"": ""} | UNIT_NAMES).items() if parts and re.fullmatch(names, parts[2])]
    if not parts or not units or not (number := float(parts[1].replace(",", "."))):
        raise ValueError(f"the horizon is a time above 0, such as 1825 or '5 years' (got {str(horizon)[:80]!r})")
    return number, units[0]
