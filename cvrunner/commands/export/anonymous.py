"""Takes from a run only what an exported model needs, and nothing of any one patient."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cvrunner.aggregation.column_model import ColumnEncoding, ColumnModel
from cvrunner.aggregation.fold_predictor import FoldPredictor
from cvrunner.commands.predict.new_patients import INHERITED_KEYS
from cvrunner.config.config import STORED
from cvrunner.config.training import Training
from cvrunner.core.model_ids import PAIR, ModelId
from cvrunner.core.phrases import counted
from cvrunner.core.progress import Progress
from cvrunner.plan.plan import Plan
from cvrunner.runs.model_file import salted
from cvrunner.runs.record import FoldRecord, RunRecord
from cvrunner.runs.stored import StoredRun
from cvrunner.runs.trained import arms_used, only
from cvrunner.targets.linear import Linear

# These are lists of what stays, so that no key or field of a later release gets in unseen.
CONFIG_KEYS = {
    *set(INHERITED_KEYS) - {"image_root"},
    *("outcome", "classes", "positive", "negative", "horizon", "intensity", "defaults", "seed", "inner_folds"),
    *("select", "calibration", "top_k", "grade_rule", "operating_point", "prevalence", "primary_metric", "margin"),
    *("ece_bins", "subgroup", "labels", "group_by", "leave_one_out"),
}
RECORD_FIELDS = {
    *("format_version", "design", "started", "data_fingerprint", "classes", "kind", "target_settings", "label_words"),
    *("is_table_alone", "synthetic", "bit_depth", "precision", "declared_before_training", "packages"),
}


def anonymous_record(run: StoredRun, models: Sequence[ModelId], fold: FoldRecord) -> RunRecord:
    """Returns the run's record with these models' arms and the final fold, and without notes or paths."""
    record, (lead_arm, lead_method) = run.record, models[0]
    arms, methods = arms_used(record, models), {"mean", *(method for _, method in models)}
    config: dict[str, Any] = record.config.model_dump(mode="json", include=CONFIG_KEYS) | {
        "primary_method": lead_method
    }
    ids = {each.casefold() for name in ("patient", "group", "image") for each in run.images[name]}
    config["where"] = {name: own for name, own in config["where"].items() if ids.isdisjoint(map(str.casefold, own))}
    config["labels"] = {
        name: label for name, label in config["labels"].items() if name.casefold() not in ids - {*record.classes}
    }
    folders = list(dict.fromkeys(record.settings_of(name).features for name in arms))

    def without_paths(name: str) -> Training | None:
        settings = Training(**{key: getattr(record.settings_of(name), key) for key in Training.model_fields})
        features = settings.features and Path(f"features-{folders.index(settings.features)}")
        return settings.model_copy(update={"features": features}) if name in record.trained_arms else None

    kept = {
        "config": config,
        "identity": fold.name.rpartition("-")[2],
        "backbones": {name: replace(each, warnings=[]) for name, each in only(record.backbones, arms).items()},
        "arms": {name: record.arms[name].model_copy(update={"settings": without_paths(name)}) for name in arms},
        "rules": only(record.rules, methods),
        "primary": record.primary if lead_arm == PAIR else lead_arm,
        "primary_comparisons": [pair for pair in record.primary_comparisons if set(pair) <= set(models)],
        "folds": [fold],
    }
    return RunRecord.model_validate(
        record.model_dump(include=RECORD_FIELDS) | kept | {"notes": [], "hardware": {}}, context=STORED
    )


def anonymous_predictor(predictor: FoldPredictor, plan: Plan, progress: Progress) -> FoldPredictor:
    """Returns the predictor with regressions on columns that hold no patient's own value."""
    models = {}
    for arm, members in predictor.column_models.items():
        table, names = plan.study.columns[arm], list(members[0].encoding.categories)
        patients = {name: plan.units["patient"].groupby(table[name].to_numpy()).nunique() for name in names}
        shared = {name: set(counts.index[counts > 1]) for name, counts in patients.items()}
        for name, counts in patients.items():
            if single := int((counts == 1).sum()):
                progress.say(
                    f"Note: the model leaves out {counted(single, 'value')} of `{name}` that only one patient had, and "
                    "takes such a value for none of its categories."
                )
        models[arm] = [_anonymous_columns(member, shared) for member in members]
    return replace(predictor, column_models=models)


def _anonymous_columns(model: ColumnModel, shared: dict[str, set[str]]) -> ColumnModel:
    """A median is often one patient's value, so it moves into the coefficient of being blank, which gives the same."""
    old, slopes = model.encoding, model.linear.slopes[0].copy()
    places = {term: place for place, term in enumerate(old.terms)}
    for name, median in old.medians.items():
        slopes[places[name, None]] += median * slopes[places[name, ""]]
    categories = {name: [each for each in known if each in shared[name]] for name, known in old.categories.items()}
    new = ColumnEncoding(dict.fromkeys(old.medians, 0.0), categories)
    linear = Linear(slopes[[places[term] for term in new.terms]][None], model.linear.intercepts)
    return replace(model, encoding=new, linear=linear)


def content_hashes(plans: list[Plan], salt: str) -> dict[str, list[str]]:
    """Returns salted hashes of the rows that the arms read. They are sorted, so none can be linked with another."""
    hashes: dict[str, set[str]] = {}
    for plan in plans:
        for column in (arm.input.hash_column for arm in plan.arms):
            hashes.setdefault(column, set()).update(plan.images[column])
    return {column: sorted(salted(salt, own)) for column, own in hashes.items()}
