"""A benchmark: the same arms on several targets, each of which is a study with a run folder of its own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cvrunner.aggregation.rules import calibrated_method
from cvrunner.cohort.cohort import Cohort
from cvrunner.cohort.periods import DATE_KEY
from cvrunner.cohort.scans import scan_columns
from cvrunner.cohort.selection import column_values
from cvrunner.cohort.sheets import column_name
from cvrunner.config.config import Config
from cvrunner.config.loading import checked_config
from cvrunner.config.read_options import read_options_of
from cvrunner.config.targets import MAX_TARGETS, OF_OUTCOMES, TARGETS_FOLDER
from cvrunner.core.errors import InputError
from cvrunner.core.model_ids import Design
from cvrunner.core.paths import file_name
from cvrunner.core.phrases import bullets, by_reason, truncated_list
from cvrunner.inputs.interface import Input
from cvrunner.plan.arms import Arm, arms_of
from cvrunner.plan.study import Study, configured_cohort, data_of, prepare
from cvrunner.targets import target_type


@dataclass
class Benchmark:
    """Its targets share their inputs, which read the rows of all of them together."""

    design: Design
    config: Config
    names: list[str]  # of all targets, in the config's order
    studies: dict[str, Study] = field(default_factory=dict)  # of those that can still be run
    refused: dict[str, str] = field(default_factory=dict)  # why the others cannot

    @contextmanager
    def refusing(self, name: str) -> Iterator[None]:
        """Turns bad input into the refusal of this target alone, unless it was the last."""
        try:
            yield
        except InputError as error:
            self.studies.pop(name, None)
            self.refused[name] = str(error)
            if len(self.refused) == len(self.names):
                raise InputError(bullets("No target can be run:", by_reason(self.refused))) from None

    @property
    def first(self) -> Study:
        """Every target has this one's inputs, and its way to split."""
        return next(iter(self.studies.values()))

    @cached_property
    def cohort(self) -> Cohort:
        """This is the cohort of all targets' rows, each of them once and without a label."""
        first = self.first.cohort
        columns = [*self._row_ids, "group", *filter(None, [first.site_column, first.first_held_out_date and DATE_KEY])]
        rows = pd.concat([study.cohort.images[columns] for study in self.studies.values()])
        images = rows.drop_duplicates(self._row_ids, ignore_index=True)
        return replace(first, images=images, notes=[], patient_columns=None, possible_sites={})

    def input_rows(self, study: Study) -> np.ndarray:
        """Returns the row of `cohort` for each of a target's rows."""
        every, own = (pd.MultiIndex.from_frame(each.images[self._row_ids]) for each in (self.cohort, study.cohort))
        return every.get_indexer(own)

    @cached_property
    def _row_ids(self) -> list[str]:
        if not any(arm.input.merges_rows for arm in self.first.arms):
            return ["image", "patient", "magnification", *scan_columns(self.first.cohort.images)]
        if len({tuple(study.config.unit) for study in self.studies.values()}) > 1:
            raise InputError("`merge_bags` makes one bag of each unit, so all targets need the same `unit`.")
        return ["image", "patient", "magnification", *(["unit"] if "unit" in self.first.cohort.images else [])]


def prepare_benchmark(
    design: Design, config: Config, table: pd.DataFrame | None, begun: Callable[[Path], Config | None]
) -> Benchmark:
    """Reads and checks every target. `begun` returns the config of the run that a folder holds, if it holds one."""
    out = config.for_design(design).out_path
    configs = target_configs(config, out, table)
    benchmark, shared_arms = Benchmark(design, config.for_design(design), list(configs)), _SharedArms()
    # A pattern such as `*` must not make one target's label a column of another's.
    options = map(read_options_of, configs.values())
    labels = {each.wanted[role] for each in options for role in each.labelling.roles}
    for name, own in configs.items():
        if benchmark.studies and (date := benchmark.first.cohort.first_held_out_date):  # all share the first's cut
            own = own.model_copy(update={"hold_out_from": date, "hold_out_latest": None})
        with benchmark.refusing(name):
            cohort = configured_cohort(own.for_design(design), out, table, labels)
            benchmark.studies[name] = prepare(design, own, cohort, begun(own.out_path), shared_arms)
    for arm in (arm for arm in benchmark.first.arms if arm.is_joint and (arm.search or config.learning_curve)):
        raise InputError(f"The arm {arm.name} is `joint`, which goes with neither `search` nor `learning_curve`.")
    return replace(benchmark, studies=_without_labels_of_other_classes(benchmark.studies))


def _without_labels_of_other_classes(studies: dict[str, Study]) -> dict[str, Study]:
    """Keeps a target's report from taking the name of another target's class for a misspelling."""

    def classes(cohort: Cohort) -> set[str]:
        return {word for name in cohort.target.classes for word in (name, cohort.spellings.get(name, name))}

    def with_own(study: Study) -> Study:
        others = every - classes(study.cohort) - {*study.cohort.spellings, *study.cohort.spellings.values()}
        others -= {*study.arm_set.arms, "unit", "image", "label"}
        labels = {key: text for key, text in study.config.labels.items() if key not in others}
        return replace(study, config=study.config.model_copy(update={"labels": labels}))

    every = {word for study in studies.values() for word in classes(study.cohort)}
    return {name: with_own(study) for name, study in studies.items()}


class _SharedArms:
    """Makes each target's arms, which differ only in the defaults of its outcome, on one set of inputs."""

    def __init__(self) -> None:
        self._arms: dict[str, list[Arm]] = {}
        self._inputs: dict[str, Input] = {}

    def __call__(self, config: Config) -> list[Arm]:
        if config.outcome not in self._arms:
            arms = arms_of(config)
            self._arms[config.outcome] = [replace(a, input=self._inputs.setdefault(a.name, a.input)) for a in arms]
        return self._arms[config.outcome]


def target_configs(config: Config, out: Path, table: pd.DataFrame | None = None) -> dict[str, Config]:
    """Returns the config of each target, by its name, as that of a study of its own."""
    entries = [entry for given in config.targets for entry in _expanded(given, config, out, table)]
    if len(entries) > MAX_TARGETS:
        raise InputError(f"There are {len(entries):,} targets; the limit is {MAX_TARGETS:,}.")
    names = pd.Series([entry["name"] for entry in entries])
    if len(twice := names[names.str.casefold().duplicated()]):
        raise InputError(f"Two targets have the same name: {truncated_list(twice)}. Give each its own `name`.")
    configs = {entry["name"]: _config_of(entry, config, out) for entry in entries}
    configs = _with_own_labels(configs, {given.get("name") for given in config.targets if isinstance(given, dict)})
    kinds = [target_type(each.outcome) for each in configs.values()]
    for point in config.operating_point:
        if (point.grade or point.of_class) and not any(issubclass(kind, point.kind_of_target) for kind in kinds):
            raise InputError(f"An `operating_point` is for {point.kind_of_target.kind} targets, and there is none.")
    return configs


def _with_own_labels(configs: dict[str, Config], named: set[str | None]) -> dict[str, Config]:
    """Has each report call its target by any name that the user gave it, and takes other targets' words out."""
    columns = {name: config.label_column or config.event_column for name, config in configs.items()}
    of_targets = {*columns, *columns.values()}

    def labels(name: str, given: dict[str, str]) -> dict[str, str]:
        own = {key: text for key, text in given.items() if key == columns[name] or key not in of_targets}
        return own | {"label": given.get(name, name)} if name in named and columns[name] not in own else own

    return {name: config.model_copy(update={"labels": labels(name, config.labels)}) for name, config in configs.items()}


def _expanded(given: str | dict[str, Any], config: Config, out: Path, table: pd.DataFrame | None) -> list[dict]:
    """Returns the named targets that one entry stands for."""

    def values(column: object, separator: str | None = None) -> list[str]:
        return column_values(data_of(config, out, table), read_options_of(config), column_name(str(column)), separator)

    if isinstance(given, str):
        return [{"name": given, "positive" if config.label_separator else "label_column": given}]
    own = _config_of({"name": "this"} | given, config, out)
    parts: dict[str, dict[str, Any]]
    if own.label_separator and not own.positive:
        findings = values(own.label_column or "label", own.label_separator)
        parts = {each: {"positive": [each]} for each in findings if each.lower() not in map(str.lower, own.exclude)}
    elif column := given.get("for_each"):
        parts = {each: {"where": own.where | {column: [each]}} for each in values(column)}
    else:
        return [{"name": own.label_column or own.event_column or own.outcome} | given]
    if "for_each" in given and not any("where" in part for part in parts.values()):
        raise InputError("A target of every finding cannot also be `for_each`. Name the finding by `positive`.")
    prefix = f"{given['name']}-" if "name" in given else ""
    return [given | part | {"name": prefix + value} for value, part in parts.items()]


def _config_of(entry: dict[str, Any], config: Config, out: Path) -> Config:
    own = {key: value for key, value in entry.items() if key not in ("name", "for_each")}
    kind = target_type(str(own.get("outcome", config.outcome)).strip().lower())
    idle = {"targets", *OF_OUTCOMES} - {*kind.label_keys, *kind.analysis_keys}
    shared = {key: getattr(config, key) for key in config.model_fields_set - idle}
    if points := [point for point in config.operating_point if issubclass(kind, point.kind_of_target)]:
        shared["operating_point"] = points
    else:
        shared.pop("operating_point", None)
    if isinstance(own.get("where"), dict):
        own["where"] = config.where | own["where"]
    # A benchmark compares arms, so it spares itself the other rules. Columns alone have none.
    has_rules = not config.arms or any(not arm.columns or arm.backbone or arm.features for arm in config.arms)
    usual = {"blank_labels": "exclude"} | ({"methods": ["mean", calibrated_method()]} if has_rules else {})
    values = usual | shared | own | {"out": out / TARGETS_FOLDER / file_name(entry["name"])}
    return checked_config(values, f"The settings of the target {entry['name']} are not valid:")
