"""`cvrunner compare`: the paired statistics for predictions made anywhere."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from cvrunner.cohort.ids import group_column_warning, similar_ids_warning
from cvrunner.cohort.sheets import TableSource, column_name
from cvrunner.config.config import Config
from cvrunner.config.read_options import read_options_of
from cvrunner.core import buckets
from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import bytes_fingerprint, file_fingerprint
from cvrunner.core.formats import as_csv
from cvrunner.core.model_ids import ModelId, find_model, model_name
from cvrunner.core.phrases import truncated_list
from cvrunner.evaluation.pairing import common_target, groups_in_two_folds, in_order_of, paired_by_patient
from cvrunner.evaluation.prediction_table import read_predictions
from cvrunner.evaluation.predictions import Predictions, model_ids_in
from cvrunner.evaluation.refits import Refits
from cvrunner.report.build import COMPARISON_REPORT, write_report
from cvrunner.report.pairs import calibrated_models, redundant_models
from cvrunner.report.results import Results
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.ownership import output_store
from cvrunner.runs.stored import read_run
from cvrunner.targets.interface import Target

# compare takes only these config keys.
KEYS = (
    *("positive", "negative", "exclude", "label_separator", "blank_labels", "sheet", "encoding"),
    *("patient_column", "label_column", "group_column", "fold_column", "group_by", "ece_bins", "seed"),
    *("outcome", "classes", "primary_metric", "margin", "patient_ids"),
    *("time_column", "event_column", "start_column", "time_unit", "horizon", "event", "censored"),
)


@dataclass(frozen=True)
class PredictionSource:
    """It holds the predictions of one table or run."""

    patients: pd.DataFrame
    target: Target
    provenance: str
    synthetic: bool = False
    leading: ModelId | None = None  # a run's primary model
    redundant: Collection[ModelId] = ()  # see `Results`
    calibrated: Collection[ModelId] = ()  # only a run can say so, since a table's `platt` may be anything
    notes: Sequence[str] = ()
    refits: Refits = field(default_factory=Refits)
    blocks: tuple[str, int] | None = None  # of a run: what decides which patients its refits leave out together

    def prefixed(self, name: str) -> "PredictionSource":
        """Returns it with the source's name before each arm's, so that several sources can share a table."""
        patients = self.patients.assign(backbone=f"{name}:" + self.patients["backbone"])

        def renamed(model: ModelId) -> ModelId:
            return f"{name}:{model[0]}", model[1]

        values = {(renamed(model), metric): each for (model, metric), each in self.refits.values.items()}
        return replace(
            self,
            patients=patients,
            leading=self.leading and renamed(self.leading),
            redundant=set(map(renamed, self.redundant)),
            calibrated=set(map(renamed, self.calibrated)),
            refits=Refits(values),
        )


def compare(sources: Mapping[str, TableSource], reference: str, out: Path | None, config: Config) -> Results:
    """Compares every model of the named sources with the reference, and writes a report if there is an `out`."""
    if unknown := config.model_fields_set - {*KEYS, "data"}:
        raise InputError(f"compare does not take {truncated_list(sorted(unknown))}; it takes {', '.join(KEYS)}.")
    if not sources:
        raise InputError("There is nothing to compare.")
    if out:
        _require_free(out, [source for source in sources.values() if isinstance(source, Path)])

    read = {name: _read(source, config) for name, source in sources.items()}
    if len(read) > 1:
        read = {name: each.prefixed(name) for name, each in read.items()}
    else:
        reference = reference.removeprefix(f"{next(iter(read))}:")
    target = common_target({name: each.target for name, each in read.items()}, config.outcome, config.classes)
    target.require_margin(config.margin, config.primary_metric)
    tables = [in_order_of(target, each.patients, each.target) for each in read.values()]
    table = pd.concat(tables, ignore_index=True).astype({"repeat": "str", "fold": "str"})
    table = paired_by_patient(_grouped(table, config.group_by), target)

    models = model_ids_in(table)
    if len(models) < 2:
        raise InputError(f"There is only one method, {model_name(models[0])}; a comparison needs two.")
    notes = [f"The images of {name} are synthetic." for name, each in read.items() if each.synthetic]
    notes += [note for each in read.values() for note in each.notes]
    notes += filter(
        None, [similar_ids_warning(table["patient"].unique(), table["group"].unique()), group_column_warning(table)]
    )
    if split_groups := groups_in_two_folds(table):
        notes.append(
            "These groups lie in more than one fold of a repeat, so the predictions may leak: "
            f"{truncated_list(split_groups)}."
        )
    chosen = find_model(reference, models)
    redundant = {model for each in read.values() for model in each.redundant} - {chosen}
    others = [model for model in models if model != chosen]
    redundant = redundant if set(others) - redundant else set()
    primary_metric, on_decisions = _primary_metric(table, target, config.primary_metric)
    results = Results(
        table,
        primary_model=_leading_model([model for model in others if model not in redundant], chosen, read.values()),
        pairs=[(each, chosen) for each in others],
        redundant=redundant,
        calibrated={model for each in read.values() for model in each.calibrated},
        target=target,
        primary_metric=primary_metric,
        margin=config.margin,
        bins=config.ece_bins,
        seed=config.seed,
        notes=[*on_decisions, *notes],
        patient_ids=config.patient_ids,
        from_runs=all(each.blocks for each in read.values()),
        refits=_shared_refits(list(read.values())),
        sources={name: each.provenance for name, each in read.items()},
    )
    if out:
        write_report(results, output_store(out))
    return results


def named(sources: Sequence[TableSource]) -> dict[str, TableSource]:
    """Names the sources by the shortest endings that tell their paths apart. A DataFrame is `table1` or the like."""
    paths = [source if isinstance(source, Path) else Path(f"table{n}") for n, source in enumerate(sources, 1)]
    parts = [(path if buckets.is_dir(path) else path.with_suffix("")).resolve().parts for path in paths]
    for depth in range(1, max(map(len, parts), default=1) + 1):
        names = ["/".join(path[-depth:]).replace(":", "") for path in parts]
        if len(set(names)) == len(names):
            return dict(zip(names, sources, strict=True))
    raise InputError(f"Each source needs a name of its own: {truncated_list(paths)}.")


def _leading_model(models: Sequence[ModelId], reference: ModelId, read: Iterable[PredictionSource]) -> ModelId:
    """Returns the method that the report leads with: one of another source if there is one, and a run's own first."""
    primary, source = {each.leading for each in read}, reference[0].partition(":")[0]
    return min(models, key=lambda model: (model[0].partition(":")[0] == source, model not in primary))


def _primary_metric(table: pd.DataFrame, target: Target, asked: str | None) -> tuple[str, list[str]]:
    """Returns the metric of the verdicts, and a note if any method gives decisions where probabilities belong."""
    name = target.primary_metric(asked)
    name = name if table.groupby("repeat")["fold"].nunique().max() > 1 else name.removesuffix("_per_fold")
    is_sure = table[target.column_names("probability")].isin([0, 1]).all(axis=1)
    deciding = is_sure.groupby([table["backbone"], table["method"]], sort=False).all()
    if not (deciding.any() and target.predicts_classes):
        return name, []
    fair = "balanced_accuracy" if target.agreement_metric == "accuracy" else target.agreement_metric
    note = (
        f"Every probability of {truncated_list(map(model_name, deciding.index[deciding]))} is 0 or 1, so these are "
        "decisions and not risks. The Brier score, log loss, AUROC and calibration are unfair to them."
    )
    if not asked:
        return fair, [f"{note} The verdicts therefore rest on the {target.metric(fair).phrase}."]
    return name, [note if target.metric(name).scores_decisions else f"{note} Use --primary-metric {fair}."]


def _require_free(out: Path, sources: Sequence[Path]) -> None:
    if RunFolder(out).record() or (out.name == "report" and RunFolder(out.parent).record()):
        raise InputError(f"--out {out} belongs to a run. Choose another folder.")
    for path in sources:
        if path.resolve() in {(out / name).resolve() for name in COMPARISON_REPORT}:
            raise InputError(f"The results would overwrite {path}. Choose another --out.")
    output_store(out).require_free(COMPARISON_REPORT)


def _shared_refits(read: Sequence[PredictionSource]) -> Refits | None:
    """Returns the refits of the runs that left out the same patients as the first, or None if a source is a table."""
    refitted = [each for each in read if each.refits.values]
    if not refitted or not all(each.blocks for each in read):
        return None
    alike = [each for each in refitted if each.blocks == refitted[0].blocks]
    return Refits({key: values for each in alike for key, values in each.refits.values.items()})


def _grouped(table: pd.DataFrame, group_by: str) -> pd.DataFrame:
    if group_by not in ("group", "patient"):
        raise InputError("--group-by is group or patient here: the statistics do not count sites.")
    return table.assign(group=table[group_by])


def _read(source: TableSource, config: Config) -> PredictionSource:
    if isinstance(source, Path) and buckets.is_dir(source):
        run = read_run(RunFolder(source))
        record, patients = run.record, run.patients("test")
        provenance = f"a {record.design} run with data fingerprint {record.data_fingerprint}"
        return PredictionSource(
            patients,
            record.target,
            provenance,
            record.synthetic,
            record.primary_model(model_ids_in(patients)),
            redundant_models(run, Predictions.of(patients, record.target)),
            calibrated_models(record, model_ids_in(patients)),
            refits=run.refits or Refits(),
            blocks=(record.data_fingerprint, record.config.seed),
        )
    reading = read_options_of(config)
    columns = reading.columns | ({"fold": column_name(config.fold_column)} if config.fold_column else {})
    patients, target, notes = read_predictions(source, replace(reading, columns=columns))
    digest = file_fingerprint(source) if isinstance(source, Path) else bytes_fingerprint(as_csv(patients))
    return PredictionSource(patients, target, f"a table with fingerprint {digest}", notes=notes)
