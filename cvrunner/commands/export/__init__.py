"""`cvrunner export`: trains a run's final model on all its patients, and writes it as one file without them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import pandas as pd

from cvrunner.aggregation.rules.users_rules import Rule
from cvrunner.commands.export.anonymous import anonymous_predictor, anonymous_record, content_hashes
from cvrunner.commands.predict.members import feature_folders, stored_rules
from cvrunner.config.loading import checked_config
from cvrunner.config.users_model import Model
from cvrunner.core import buckets
from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import fingerprint
from cvrunner.core.model_ids import ModelId, find_model
from cvrunner.core.phrases import did_you_mean, truncated_list
from cvrunner.core.progress import Progress
from cvrunner.core.versions import VERSION
from cvrunner.engine.final_fold import FinalFoldOptions, train_final_fold
from cvrunner.engine.resources.disk import tidy_scratch
from cvrunner.engine.resources.machines import require_local_resources
from cvrunner.evaluation.predictions import MODEL_COLUMNS
from cvrunner.inputs.measurements import feature_moments
from cvrunner.plan.plan import Plan
from cvrunner.report.development import develop
from cvrunner.report.model_card import model_card
from cvrunner.runs.model_file import AGGREGATORS, SUFFIX, ExportedModel, ModelRecord, weights_name, write_model
from cvrunner.runs.operating_points import further_thresholds
from cvrunner.runs.ownership import output_store
from cvrunner.runs.record import FoldRecord
from cvrunner.runs.trained import RunEnsemble, arms_used, locked_points

MACHINE_KEYS = ("executor", "address", "gpus_per_fit", "cpus_per_fit", "max_concurrent_fits", "wait_minutes")


@dataclass(frozen=True)
class ExportOptions:
    """The arguments of `cvrunner.export` explain these."""

    arms: Sequence[str] = ()
    methods: Sequence[str] = ()
    onnx: bool = False
    hashes: bool = True
    features: object = None
    image_root: Path | None = None
    trust_remote_code: bool = False
    rules: Sequence[Rule] = ()
    models: Sequence[Model] = ()
    machines: Mapping[str, Any] = field(default_factory=dict)


def export(path: Path, out: Path, options: ExportOptions, progress: Progress) -> None:
    from cvrunner.commands.export import onnx_file  # imports torch

    if buckets.is_file(path):
        raise InputError(f"{path} is a file. Name the folder of a run.")
    source = RunEnsemble(path.absolute())
    run, folder, record, models = source.run, source.folder, source.record, wanted_models(source, options)
    arms, machines = arms_used(record, models), _machines(options.machines)
    rules = stored_rules(record, list(dict.fromkeys(["mean", *(method for _, method in models)])), options.rules)
    if out.suffix != SUFFIX or buckets.is_dir(out):
        raise InputError(f"--out {out} must name a {SUFFIX} file.")
    store = output_store(out.parent)
    store.require_free([out.name, *(onnx_file.names(out) if options.onnx else ())])
    if options.onnx:
        onnx_file.require_suited(record, models, options.models)
    require_local_resources(record.config.model_copy(update={"address": None} | machines))

    features = feature_folders(source, arms, options.features)
    training = FinalFoldOptions(
        arms, rules, machines, features, options.image_root, options.trust_remote_code, options.models
    )
    with folder.claimed(), tidy_scratch(folder), TemporaryFile(dir=folder.path) as file:
        folder.backbones.fetch(folder.backbones.names())
        plan, *others = train_final_fold(run, folder, training, progress)
        stored, aggregators = _model_record(source, plan, models, [plan, *others] if options.hashes else [], progress)
        write_model(file, stored, model_card(stored), chain([(AGGREGATORS, aggregators)], _weights(source, plan)))
        file.seek(0)
        store.write_from(out.name, file)
    store.remove(*onnx_file.names(out))  # of an earlier model
    progress.say(model_card(stored, brief=True))
    progress.say(f"Wrote {out}. `cvrunner status` prints its whole model card.")
    if options.onnx:
        onnx_file.write_onnx(ExportedModel(out), store, options.trust_remote_code, options.models, progress)


def wanted_models(source: RunEnsemble, options: ExportOptions) -> list[ModelId]:
    """Returns the named methods of the named arms. By default they are those that the report leads with."""
    record, models = source.record, source.models
    known = list(dict.fromkeys(arm for arm, _ in models))
    for arm in (arm for arm in options.arms if arm not in known):
        raise InputError(f"--arm: the run has no arm '{arm}'. {did_you_mean(arm, known)}")
    if options.methods:
        texts = [f"{arm}/{text}" for arm in options.arms for text in options.methods if "/" not in text]
        texts += [text for text in options.methods if "/" in text or not options.arms]
        wanted = [find_model(text, models, record.primary) for text in texts]
    else:
        wanted = [] if options.arms else [record.primary_model(models)]
    for arm in (arm for arm in options.arms if arm not in dict(wanted)):
        own = [each for each in models if each[0] == arm]
        wanted.append(leading if (leading := record.leading_model(arm, models)) in own else own[0])
    return list(dict.fromkeys(wanted))


def _machines(settings: Mapping[str, Any]) -> dict[str, Any]:
    given = {key: value for key, value in settings.items() if value is not None}
    if unknown := sorted(set(given) - set(MACHINE_KEYS)):
        raise InputError(
            f"export repeats the run's procedure, so it does not take {truncated_list(unknown)}. It takes "
            f"{', '.join(MACHINE_KEYS)}."
        )
    checked = checked_config(given)
    return ({"executor": "ray"} if "address" in given else {}) | {key: getattr(checked, key) for key in given}


def _model_record(
    source: RunEnsemble, plan: Plan, models: list[ModelId], hashed: list[Plan], progress: Progress
) -> tuple[ModelRecord, bytes]:
    """Returns model.json, which recognises the rows of the `hashed` plans, and the rules' parameters."""
    run, folder = source.run, source.folder
    fold = FoldRecord.model_validate(plan.folds[0], from_attributes=True)
    record = anonymous_record(run, models, fold)
    predictor = anonymous_predictor(folder.predictor(fold.name, models, record.target), plan, progress)
    facts, aggregators = predictor.save()
    thresholds = further_thresholds(folder, record, run.images, run.further_points)
    thresholds = thresholds[pd.MultiIndex.from_frame(thresholds[MODEL_COLUMNS]).isin(models)]
    moments = feature_moments([arm.input for arm in plan.arms], plan.images, plan.input_rows)
    salt = fingerprint("salt", fold.name)
    stored = ModelRecord(
        written_by=f"cvrunner {VERSION}",
        run=record,
        models=models,
        magnifications=run.magnifications,
        fold=facts,
        outputs={key: outputs for key in plan.fits if (outputs := folder.outputs(key))},
        further_points=locked_points(run.further_points, thresholds),
        salt=salt,
        hashes=content_hashes(hashed, salt),
        development=develop(run, models, moments),
    )
    return stored, aggregators


def _weights(source: RunEnsemble, plan: Plan) -> Iterator[tuple[str, bytes]]:
    frozen = {
        arm.input.backbone.digest: own for arm in plan.arms if arm.input.backbone and (own := arm.input.frozen_weights)
    }
    yield from ((weights_name(digest), weights.path.read_bytes()) for digest, weights in frozen.items())
    yield from ((weights_name(key), source.folder.weights(key)) for key in plan.fits)
