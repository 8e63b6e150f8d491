"""Times to an event and measurements, as people hold them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from cvrunner.cohort.nouns import Nouns
from cvrunner.cohort.reader import read_cohort
from cvrunner.config.loading import load_config
from cvrunner.config.read_options import FinishedRun, read_options_of
from cvrunner.core.errors import InputError

DAYS, LABELS = [100, 200, 300, 400], [100, -200, 300, -400]
SURVIVAL = {"outcome": "survival", "horizon": 250}


def read(columns, /, run=None, **settings):
    table = pd.DataFrame({"patient": list("abcd")} | columns)
    return read_cohort(table, replace(read_options_of(load_config(**settings), run), may_lack=["image"]))


def labels_of(columns, **settings):
    return read(columns, **settings).units["label"].tolist()


@pytest.mark.parametrize(
    ("event", "none"),
    [
        *((1, 0), (1.0, 0.0), (True, False), ("TRUE", "FALSE"), ("Yes", "no"), ("Dead", "Alive"), ("dead ", "LIVING")),
        *(("1:DECEASED", "0:LIVING"), ("1:Recurred/Progressed", "0:DiseaseFree"), ("event", "censored")),
    ],
)
def test_events_in_their_usual_words(event, none):
    assert labels_of({"time": DAYS, "event": [event, none] * 2}, **SURVIVAL) == LABELS


@pytest.mark.parametrize("name", ["censorship", "Censored", "os_censor", "CNSR", "alive", "survived", "disease_free"])
@pytest.mark.parametrize("values", [[0, 1], ["FALSE", "TRUE"], ["no", "yes"]])
def test_a_column_that_may_be_the_other_way_round_is_never_read_in_silence(name, values):
    columns, settings = {"time": DAYS, name: values * 2}, SURVIVAL | {"event_column": name}
    with pytest.raises(InputError, match=r"could mean either an event or none.*--event 0"):
        read(columns, **settings)
    assert labels_of(columns, event=values[0], **settings) == LABELS
    assert labels_of(columns, censored=values[1], **settings) == LABELS
    for stated in ({"event": values[1]}, {"censored": values[0]}):
        assert "In CLAM's tables it means none" in read(columns, **stated, **settings).notes[0]


def test_the_first_line_says_what_was_read_as_an_event():
    cohort = read({"time": DAYS, "status": ["Dead", "Alive", "Alive", "Alive"]}, event_column="status", **SURVIVAL)
    assert "(1 with an event, 3 censored); an event is 'dead' in the column status" in cohort.describe(Nouns())[0]


def test_a_third_code_is_refused_until_its_meaning_is_given():
    columns = {"time": DAYS, "event": [1, 0, 2, 0]}
    for settings in ({}, {"event": 1}, {"censored": 0}):
        with pytest.raises(InputError, match=r"'2' \(row 2\).*Competing events"):
            read(columns, **SURVIVAL | settings)
    with pytest.raises(InputError, match="the meaning of '1' is not known"):
        read(columns, event=2, **SURVIVAL)
    assert labels_of(columns, event=[1, 2], **SURVIVAL) == LABELS
    assert labels_of(columns, censored=2, **SURVIVAL) == [100, -200, -300, -400]
    assert labels_of(columns, exclude=2, **SURVIVAL) == [100, -200, -400]


def test_the_coding_of_1_and_2_must_be_stated():
    columns = {"time": DAYS, "event": [2, 1] * 2}
    with pytest.raises(InputError, match="the meaning of '2' is not known"):
        read(columns, **SURVIVAL)
    assert labels_of(columns, event=2, **SURVIVAL) == labels_of(columns, censored=1, **SURVIVAL) == LABELS


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%y", "%Y/%m/%d", "%d %b %Y", "%Y%m%d", "%Y-%m-%d %H:%M:%S"]
)
def test_two_dates_in_any_spelling(spelling):
    start = pd.to_datetime(["2019-03-04", "2020-01-02", "2020-12-25", "2018-07-08"])
    columns = {"seen": start.strftime(spelling), "last": (start + pd.to_timedelta(DAYS, "D")).strftime(spelling)}
    cohort = read(columns | {"event": [1, 0] * 2}, start_column="seen", time_column="last", **SURVIVAL)
    assert (cohort.units["label"].tolist(), cohort.target.time_unit) == (LABELS, "days")


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (["02/03/2021"] * 4, "may put the day or month first"),
        (["13/03/2021", "03/13/2021"] * 2, "the day first in some rows"),
        (["2019-01-01", *["2021-01-01"] * 3], "`last` is before `seen` in 1 row: 0"),
        (
            ["2021-02-30", "soon", "2021-01-01", "300"],
            r"must hold dates, but has '2021-02-30' \(row 0\), '300' \(row 3\)",
        ),
    ],
)
def test_doubtful_dates_are_refused(last, message):
    with pytest.raises(InputError, match=message):
        read({"seen": "2020-01-01", "last": last, "event": 1}, start_column="seen", time_column="last", **SURVIVAL)


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([1, -2, 3, -4], "`time` is negative in 2 rows: 1, 3"),
        ([1, ">60", 3, 4], r"'>60' \(row 1\)"),
        ([1, None, "[Not Available]", 4], r"row 1: `time` or `event` is blank(.|\n)*row 2(.|\n)*blank_labels: exclude"),
        (["1,825", 2, 3, 4], "may mark thousands or decimals"),
        (["1,000", 2, 3, 4], "may mark thousands or decimals"),
        (["2020-01-01"] * 4, "--start-column"),
    ],
)
def test_a_bad_time_is_refused_by_row(times, message):
    with pytest.raises(InputError, match=message):
        read({"time": times, "event": 1}, **SURVIVAL)


def test_times_of_0_and_blanks_are_counted():
    cohort = read({"time": [0, 0, None, "1,5"], "event": [1, 0, 1, 0]}, blank_labels="exclude", **SURVIVAL)
    assert cohort.target.class_of(cohort.units["label"]).tolist() == [1, 0]
    assert cohort.units["label"].abs().tolist() == [0, 1.5]
    assert [(each.reason, each.patients) for each in cohort.left_out] == [
        ("the follow-up was censored at time 0", 1),
        ("the time or the event is blank", 1),
    ]
    assert "an event at time 0 in 1 row" in cohort.notes[0]


@pytest.mark.parametrize(
    ("name", "settings", "horizon"),
    [
        ("OS_MONTHS", {"horizon": "5 years"}, 60),
        ("survival_days", {"horizon": "2y"}, 730.5),
        ("fu (yrs)", {"horizon": "18 Months"}, 1.5),
        ("os", {"horizon": "1 year", "time_unit": "Months"}, 12),
        ("os", {"horizon": "2,5"}, 2.5),
    ],
)
def test_the_horizon_is_turned_into_the_unit_of_the_times(name, settings, horizon):
    assert read({name: DAYS, "event": 1}, time_column=name, **SURVIVAL | settings).target.horizon == horizon


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"horizon": None}, "--horizon 1825.*median of these times is 250"),
        ({"horizon": "5 years"}, "--time-unit"),
        ({"horizon": "1,825"}, "the horizon is a time above 0"),
        ({"horizon": 0}, "the horizon is a time above 0"),
        ({"label_column": "event"}, "A survival outcome takes --time-column, --event-column"),
        ({"outcome": "binary"}, "`horizon` goes with --outcome survival"),
        ({"columns": ["time"]}, "`time` is the time column, so it can be neither"),
    ],
)
def test_settings_that_do_not_suit_survival(settings, message):
    with pytest.raises(InputError, match=message):
        read({"time": DAYS, "event": 1}, **SURVIVAL | settings)


def test_the_flags_are_proposed_for_other_names():
    with pytest.raises(InputError, match="Try: --event-column OS_STATUS --time-column OS_MONTHS"):
        read({"OS_MONTHS": DAYS, "OS_STATUS": 1}, **SURVIVAL)


def test_new_patients_times_are_turned_into_the_runs_unit():
    config = load_config(time_column="days", **SURVIVAL)
    run = FinishedRun(config, read({"days": DAYS, "event": 1}, time_column="days", **SURVIVAL).target, [])
    cohort = read({"years": [1, 2, 3, 4], "event": [1, 0] * 2}, run, outcome="survival", time_column="years")
    assert cohort.units["label"].tolist() == [365.25, -730.5, 1095.75, -1461]
    assert (cohort.target, cohort.notes) == (run.target, ["The times were turned from years into days."])


def test_a_patient_has_one_follow_up():
    with pytest.raises(InputError, match=r"patient a has more than one `label`: '100.0 event' \(row 0\)"):
        read({"patient": list("aabc"), "time": DAYS, "event": 1}, **SURVIVAL)


def test_the_outcome_may_stand_in_the_table_of_patients(tmp_path):
    pd.DataFrame({"patient": list("abc"), "time": DAYS[:3], "event": [1, 0, 1], "age": 60}).to_csv(tmp_path / "p.csv")
    cohort = read({}, patients=tmp_path / "p.csv", **SURVIVAL)
    assert cohort.units["label"].tolist() == LABELS[:3]
    assert "age" in cohort.patient_columns and not {"time", "event"} & set(cohort.patient_columns)


def test_measurements_with_a_decimal_comma():
    assert labels_of({"label": ["1,5", "−2,25", "3", "1,2E3"]}, outcome="continuous") == [1.5, -2.25, 3, 1200]


def test_a_bound_is_refused_by_row_or_left_out():
    columns = {"age": [61, ">90", 45, "<18"]}
    with pytest.raises(InputError, match=r"`age` must hold numbers, but has '>90' \(row 1\), '<18' \(row 3\)"):
        read(columns, outcome="continuous", label_column="age")
    assert labels_of(columns, outcome="continuous", label_column="age", exclude=[">90", "<18"]) == [61, 45]


def test_each_row_is_scored_where_a_patients_measurements_differ():
    cohort = read({"patient": list("aabc"), "label": [1, 2, 3, 4]}, outcome="continuous")
    assert cohort.units[["group", "label"]].to_numpy().tolist() == [["a", 1], ["a", 2], ["b", 3], ["c", 4]]
    assert "so each row is scored" in cohort.notes[0]


@pytest.mark.parametrize("outcome", ["binary", "multiclass", "ordinal"])
@pytest.mark.parametrize("last", ["3.5", ">90"])
def test_a_label_of_many_numbers_suggests_continuous(outcome, last):
    labels = [*np.linspace(10, 80, 49).round(1), last]
    with pytest.raises(InputError, match="--outcome continuous") as error:
        read({"patient": range(50), "label": labels}, outcome=outcome)
    assert "ordinal" not in str(error.value)
