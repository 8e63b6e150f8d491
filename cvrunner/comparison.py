"""`cvrunner compare`: the paired statistics for predictions made anywhere."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pandas as pd

from cvrunner.cohort.labels import label_words, read_labels
from cvrunner.cohort.sheets import Sheet, read_sheet, sheet_name, whole_numbers
from cvrunner.errors import InputError, bullets, some
from cvrunner.evaluation.comparisons import find_series
from cvrunner.evaluation.predictions import COLUMNS, series_in, series_name
from cvrunner.files import as_csv
from cvrunner.fingerprint import bytes_fingerprint, file_fingerprint
from cvrunner.report.build import COMPARISON_REPORT, write_report
from cvrunner.report.results import Results
from cvrunner.report.stored import read_run
from cvrunner.run_folder import RunFolder, output_folder

REQUIRED = ("patient", "label", "method", "probability")
OPTIONAL = ("backbone", "repeat", "fold", "group")
MAX_PATIENTS, MAX_METHODS, MAX_REPEATS = 50_000, 150, 100
SERIES = ["backbone", "method"]


def compare(
    sources: Mapping[str, Sheet], reference: str, out: Path | None, positive: Sequence[str], bins: int, seed: int
) -> Results:
    if not sources:
        raise InputError("There is nothing to compare.")
    if out:
        _require_free(out, [source for source in sources.values() if isinstance(source, Path)])
    tables, classes, provenance, notes = [], [], {}, []
    for name, path in sources.items():
        if isinstance(path, Path) and path.is_dir():
            run = read_run(RunFolder(path))
            table, own_classes = run.patients("test"), tuple(run.record["classes"])
            provenance[name] = f"a {run.record['design']} run with data fingerprint {run.record['data_fingerprint']}"
            notes += [f"The images of {name} are synthetic."] * run.record["synthetic"]
        else:
            table, own_classes = _read_table(path, positive)
            digest = file_fingerprint(path) if isinstance(path, Path) else bytes_fingerprint(as_csv(table))
            provenance[name] = f"a table with fingerprint {digest}"
        if len(sources) > 1:
            table["backbone"] = f"{name}:" + table["backbone"]
        else:
            reference = reference.removeprefix(f"{name}:")
        tables.append(table.astype({"repeat": "str", "fold": "str"}))
        classes.append(own_classes)

    table = _checked(pd.concat(tables, ignore_index=True))
    series = series_in(table)
    if len(series) < 2:
        raise InputError(f"There is only one method, {series_name(series[0])}; a comparison needs two.")
    folds = table.groupby(["repeat", "group"])["fold"].nunique()
    if len(cut := folds[folds > 1].index.unique("group")):
        notes.append(f"These groups lie in more than one fold of a repeat, so the predictions may leak: {some(cut)}.")
    chosen = find_series(reference, series)
    pairs = [(each, chosen) for each in series if each != chosen]
    results = Results(table, chosen, pairs, classes=classes[0], bins=bins, seed=seed, notes=notes, sources=provenance)
    if out:
        write_report(results, output_folder(out))
    return results


def _require_free(out: Path, sources: Sequence[Path]) -> None:
    if RunFolder(out).record() or (out.name == "report" and RunFolder(out.parent).record()):
        raise InputError(f"--out {out} belongs to a run. Choose another folder.")
    for path in sources:
        if path.resolve() in {(out / name).resolve() for name in COMPARISON_REPORT}:
            raise InputError(f"The results would overwrite {path}. Choose another --out.")
    output_folder(out).require_free(COMPARISON_REPORT)


def named(sources: Sequence[Sheet]) -> dict[str, Sheet]:
    """Under the shortest endings of their paths that tell them apart. DataFrames are table1, table2 and so on."""
    paths = [source if isinstance(source, Path) else Path(f"table{n}") for n, source in enumerate(sources, 1)]
    parts = [(path if path.is_dir() else path.with_suffix("")).resolve().parts for path in paths]
    for depth in range(1, max(map(len, parts), default=1) + 1):
        names = ["/".join(own[-depth:]).replace(":", "") for own in parts]
        if len(set(names)) == len(names):
            return dict(zip(names, sources, strict=True))
    raise InputError(f"Each source needs a name of its own: {some(paths)}.")


def _read_table(path: Sheet, positive: Sequence[str]) -> tuple[pd.DataFrame, tuple[str, str]]:
    table = read_sheet(path, REQUIRED, OPTIONAL)
    table = table.assign(label=label_words(table["label"]))
    table = table.drop(columns=[name for name in OPTIONAL if name in table and (table[name] == "").all()])
    # A probability has no thousands, so a comma can only be its decimal mark.
    text = table["probability"].str.replace(",", ".")
    probability = pd.to_numeric(text.str.removesuffix("%").str.strip(), errors="coerce")
    probability = probability.where(~text.str.endswith("%"), probability / 100)
    faults = {f"`{name}` is blank": table[name] == "" for name in table if name != "backbone"}
    faults["`probability` is not a number from 0 to 1"] = ~probability.between(0, 1) & (text != "")
    who = table["patient"].replace("", "a patient") + " (row " + table.index.astype("str") + ")"
    if problems := [f"{fault} for {some(who[rows])}" for fault, rows in faults.items() if rows.any()]:
        raise InputError(bullets(f"{sheet_name(path)} cannot be compared:", problems))
    labels, classes = read_labels(table["label"], positive)
    places = {name: whole_numbers(table[name]) if name in table else "0" for name in ("repeat", "fold")}
    defaults = {name: value for name, value in (("backbone", ""), ("group", None)) if name not in table}
    return table.assign(label=labels, probability=probability, **places, **defaults)[COLUMNS], classes


def _checked(table: pd.DataFrame) -> pd.DataFrame:
    sizes = table["patient"].nunique(), len(series_in(table)), table["repeat"].nunique()
    for what, size, most in zip(
        ("patients", "methods", "repeats"), sizes, (MAX_PATIENTS, MAX_METHODS, MAX_REPEATS), strict=True
    ):
        if size > most:
            raise InputError(f"There are {size:,} {what}; the limit is {most:,}.")
    # A source without groups takes them from one that has them.
    known = table.groupby("patient")["group"].transform("first")
    table = table.assign(group=table["group"].fillna(known).fillna(table["patient"]).astype("str"))
    if problems := list(_misalignments(table)):
        raise InputError(bullets("The methods cannot be paired by patient:", problems[:20]))
    numbered = [name for name in ("repeat", "fold") if table[name].str.fullmatch(r"0|[1-9][0-9]{0,8}").all()]
    return table.astype(dict.fromkeys(numbered, int))


def _misalignments(table: pd.DataFrame) -> Iterator[str]:
    for column, keys in (("label", ["patient"]), ("group", ["patient"]), ("fold", ["patient", "repeat"])):
        counts = table.groupby(keys)[column].nunique()
        if (counts > 1).any():
            yield f"the rows disagree on the {column} of {some(counts[counts > 1].index.unique('patient'))}"
    repeated = table.duplicated([*SERIES, "repeat", "patient"])
    for series, own in table[repeated].groupby(SERIES, sort=False):
        yield f"{series_name(series)} has a repeated row for {some(own['patient'].unique())}"
    patients, repeats = table["patient"].unique(), table["repeat"].nunique()
    for series, own in table[~repeated].groupby(SERIES, sort=False):
        if len(own) < len(patients) * repeats:
            rows = own["patient"].value_counts().reindex(patients, fill_value=0)
            where = f", in some of the {repeats} repeats" if repeats > 1 else ""
            yield f"{series_name(series)} lacks {some(rows.index[rows < repeats])}{where}"
