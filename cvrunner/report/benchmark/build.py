"""Writes a benchmark's first page, and the tables of all its targets together."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from tempfile import TemporaryFile

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from cvrunner.config.targets import TARGETS_FOLDER
from cvrunner.core.formats import as_csv, table_files, table_names
from cvrunner.core.paths import file_name
from cvrunner.core.store import Store
from cvrunner.evaluation.predictions import model_rows
from cvrunner.report.benchmark import BenchmarkResults
from cvrunner.report.benchmark.heat_map import heat_map
from cvrunner.report.build import PAGE, WORKBOOK
from cvrunner.report.contents import RenderedFigure
from cvrunner.report.excel_file import excel_file
from cvrunner.report.figures.style import figure_files, figure_names, styled
from cvrunner.report.latex import tabular
from cvrunner.report.page import html_page
from cvrunner.report.tables.leaderboard import printed_leaderboard
from cvrunner.report.tables.table import Cell, Table, estimates
from cvrunner.report.wording import listed
from cvrunner.runs.benchmark import BenchmarkFolder

HEAT_MAP = "figures/heat_map"
# These are written by each target's report, and are stacked from there.
STACKED = (
    *("patients", "no_skill", "operating_points", "calibration_lines", "decision_curve", "risk_groups"),
    *("subgroups", "sites", "learning_curve", "coefficients", "permutations"),
)
# No spreadsheet opens more rows, so a longer table is written as Parquet alone.
MAX_CSV_ROWS = 1_000_000
BENCHMARK_REPORT = [
    *(PAGE, WORKBOOK, "latex/leaderboard.tex", "latex/targets.tex", *figure_names(HEAT_MAP)),
    *table_names("leaderboard", "skill", "metrics", "comparisons", *STACKED),
]


@dataclass(frozen=True)
class BenchmarkContents:
    results: BenchmarkResults
    tables: dict[str, Table]
    figures: dict[str, RenderedFigure]
    methods: list[str]


def write_benchmark_report(results: BenchmarkResults, folder: BenchmarkFolder, draw: bool) -> None:
    """Writes the report, after those of the targets. The heat map and the workbook are written if `draw` is true."""
    data = {"leaderboard": results.leaderboard, "skill": results.skill}
    data |= {name: results.stacked(name) for name in ("metrics", "comparisons")}
    leaderboard = printed_leaderboard(results.leaderboard, results.first.record.target, results.names)
    tables, figures = {"leaderboard": leaderboard, "targets": _targets(results)}, {}
    files = {f"latex/{name}.tex": tabular(table).encode() for name, table in tables.items()}
    for name, rows in data.items():
        files |= table_files(name, rows)
    if draw:
        with styled():
            drawing = heat_map(results)
            files |= figure_files(HEAT_MAP, drawing.figure) | {WORKBOOK: excel_file({"results": tables.values()}, data)}
        title, inches = "Skill by target and arm", drawing.figure.get_figwidth()
        figures["heat_map"] = RenderedFigure(title, drawing.caption, {}, files[f"{HEAT_MAP}.png"], inches)
    files[PAGE] = html_page(BenchmarkContents(results, tables, figures, _methods(results)), "benchmark")
    folder.report.remove(*(name for name in BENCHMARK_REPORT if name not in files))
    folder.report.write_all(files)
    for name in STACKED:
        _stack(name, {target: folder.target(target).report for target in results.targets}, folder.report)


def _targets(results: BenchmarkResults) -> Table:
    best = results.leaderboard["backbone"].iloc[0]
    table = Table(
        "Targets",
        f"Each target has a page of its own, with every arm's results and its cautions. The scores are those of "
        f"{results.names.of(best)}, with 95 % intervals.",
        ["Target", "Scored", "Skill rests on", "Discrimination", "Score", "Cautions"],
        text_columns=4,
    )
    for name, each in results.targets.items():
        scores = each.scores
        own = model_rows(each.metrics, next(model for model in scores.models if model[0] == best))
        link = Cell(results.names.of(name), link=f"../{TARGETS_FOLDER}/{file_name(name)}/report/{PAGE}")
        titles = scores.metric.title, scores.discrimination.title
        table.add(link, each.scored, *titles, *estimates(own, [scores.discrimination.name]), len(each.warnings))
    return table


def _methods(results: BenchmarkResults) -> list[str]:
    record, scores = results.first.record, [each.scores for each in results.targets.values()]
    variance = "that over groups of patients, whose terms were summed over the targets"
    if scores[0].folds > 1:
        variance = f"the sum of {variance}, and Nadeau and Bengio's over the shared folds"
    metrics = listed(dict.fromkeys(each.metric.phrase for each in scores))
    balanced = (
        "were the authors' own" if record.config.splits else "were balanced for the outcomes of all targets together"
    )
    balanced = "held out the latest patients" if record.is_temporal else balanced
    return [
        f"We compared {results.title}. The splits {balanced}, and kept each patient whole.",
        f"Skill was one minus the distance of a score ({metrics}) from perfect, over that of a model without skill. "
        "Arms were ranked by its unweighted mean over the targets.",
        f"The variance of a mean skill, or of a difference between two, was {variance}.",
        "An arm's interval of ranks follows from its paired tests against the others, under Bonferroni's correction.",
        "The best arm's scores were corrected for its selection by bootstrap bias correction (Tsamardinos and others "
        "2018), to first order, with 2,000 resamples of groups.",
        "Tests within single targets were adjusted over all targets and arms by Benjamini and Hochberg's method.",
        "Each target's page describes its patients, the arms and their calibration.",
        *results.added,
    ]


def _stack(name: str, reports: dict[str, Store], store: Store) -> None:
    """Writes the targets' tables of this name as one, with no more than one of them in memory."""
    paths = {target: each.path(f"{name}.parquet") for target, each in reports.items() if each.exists(f"{name}.parquet")}
    if not paths:
        return
    types: dict[str, pa.DataType] = {"target": pa.large_string()}
    for field in (field for path in paths.values() for field in pq.read_schema(path)):
        both = {field.type, types.get(field.name, field.type)} - {pa.null()}
        types[field.name] = next(iter(both), pa.null())
        if len(both) > 1:  # as where one target's labels are words, and another's numbers
            are_numbers = all(pa.types.is_integer(each) or pa.types.is_floating(each) for each in both)
            types[field.name] = pa.float64() if are_numbers else pa.large_string()
    schema = pa.schema(types)

    def parts() -> Iterator[pa.Table]:
        for target, path in paths.items():
            own = pq.read_table(path)
            columns = dict(zip(own.column_names, own.columns, strict=True)) | {"target": pa.repeat(target, len(own))}
            yield pa.table([columns.get(key, pa.nulls(len(own))).cast(kind) for key, kind in types.items()], schema)

    with TemporaryFile(dir=store.path()) as file:
        with pq.ParquetWriter(file, schema) as writer:
            for part in parts():
                writer.write_table(part)
        store.write_from(f"{name}.parquet", file)
    if pq.read_metadata(store.path(f"{name}.parquet")).num_rows <= MAX_CSV_ROWS:
        whole_numbers: Callable = {pa.int64(): pd.Int64Dtype()}.get
        store.write(f"{name}.csv", as_csv(pa.concat_tables(parts()).to_pandas(types_mapper=whole_numbers)))
