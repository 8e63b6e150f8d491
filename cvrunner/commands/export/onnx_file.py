"""Writes an exported model's networks and calibration as one ONNX graph, and checks it in ONNX Runtime."""

import logging
import warnings
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor, nn

from cvrunner.aggregation.fold_predictor import FoldPredictor
from cvrunner.aggregation.image_predictions import PatientIndex
from cvrunner.aggregation.rules import rules_named
from cvrunner.config.users_model import Model
from cvrunner.core.errors import InputError, RunError
from cvrunner.core.model_ids import ModelId, model_name
from cvrunner.core.progress import Progress
from cvrunner.core.store import Store
from cvrunner.inputs.interface import GraphInput
from cvrunner.inputs.workspace import temporary_scratch
from cvrunner.models import learner_named
from cvrunner.models.fit import FittedModel
from cvrunner.models.label_scale import BUFFER
from cvrunner.plan.arms import Arm
from cvrunner.runs.arms import trained_arm
from cvrunner.runs.model_file import ExportedModel
from cvrunner.runs.record import RunRecord
from cvrunner.targets.binary import Binary
from cvrunner.targets.classification import Classification
from cvrunner.targets.continuous import Continuous
from cvrunner.targets.survival import Survival

LINKS: dict[type, Callable[[Tensor], Tensor]] = {
    Binary: torch.sigmoid,
    Classification: lambda logits: logits.softmax(dim=-1),
    Survival: lambda logits: 1 - (-logits.clamp(max=50).exp()).exp(),
    Continuous: lambda logits: logits,
}
# Each of these rules is the link of an affine function of a patient's mean logit.
OF_MEAN_LOGIT = ("mean_logit", "platt", "recalibrated")
# The graph is traced on the first number of rows, and checked on the others.
TRACED, CHECKED = 3, (1, 5)
TOLERANCE = 1e-3


def names(out: Path) -> list[str]:
    """Returns the graph's file, and that of its weights, which only a graph of over 2 GB has."""
    return [f"{out.stem}.onnx", f"{out.stem}.onnx.data"]


def require_suited(record: RunRecord, models: Sequence[ModelId], own: Sequence[Model]) -> None:
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise InputError("--onnx needs its libraries: pip install 'cvrunner[onnx]'.")
    arm = models[0][0]
    if len(models) > 1 or arm not in record.trained_arms:
        raise InputError("--onnx writes one arm's network, so name with --arm one arm that reads images or bags.")
    if not (learner := learner_named(record.arms[arm].learner, own)).suits_onnx:
        raise InputError(f"--onnx cannot write {learner.noun}, which is not one graph for input of every size.")


class Members(nn.Module):
    """It returns the members' calibrated logits, each row's prediction, and under some rules the patient's."""

    def __init__(
        self,
        front: nn.Module,
        networks: list[nn.Module],
        fitted: list[FittedModel],
        predictor: FoldPredictor,
        model: ModelId,
    ) -> None:
        super().__init__()
        self.front, self.networks, self.fitted = front, nn.ModuleList(networks), fitted
        target, calibrator = predictor.target, predictor.calibrators[model[0]]
        self.link = next(link for kind, link in LINKS.items() if isinstance(target, kind))
        self.temperature = calibrator.temperatures.item()
        self.intercepts = _buffer(calibrator.apply(np.zeros((1, 1, target.width)))[0, 0])
        self.rule = model[1] if scores_patients(predictor, model) else None
        if self.rule in OF_MEAN_LOGIT:
            self.slopes, self.offsets = map(_buffer, _affine_rule(predictor, model))

    def forward(self, rows: Tensor) -> tuple[Tensor, ...]:
        outputs = []
        for network, fitted, raw in zip(self.networks, self.fitted, self.front(rows, self.networks), strict=True):
            if hasattr(network, BUFFER):
                centre, scale = network.get_buffer(BUFFER).float()
                raw = scale * raw + centre
            outputs.append(raw[:, fitted.first_output :][:, : fitted.target.width])
        logits = torch.stack(outputs, dim=1) / self.temperature + self.intercepts
        of_rows = self.link(logits).mean(dim=1)
        if self.rule in OF_MEAN_LOGIT:
            return logits, of_rows, self.link(logits.mean(dim=0) @ self.slopes + self.offsets).mean(dim=0)
        return (logits, of_rows, of_rows.mean(dim=0)) if self.rule else (logits, of_rows)


def scores_patients(predictor: FoldPredictor, model: ModelId) -> bool:
    return model[1] in ("mean", *OF_MEAN_LOGIT) and model not in predictor.stacks


def _buffer(values: np.ndarray) -> Tensor:
    return nn.Buffer(torch.tensor(values, dtype=torch.float32))


def _affine_rule(predictor: FoldPredictor, model: ModelId) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rule's slopes and offsets on calibrated logits, from its own predictions for a few single images."""
    target, calibrator, step = predictor.target, predictor.calibrators[model[0]], 1e-3
    calibrated = step * np.eye(target.width + 1, target.width)
    raw = (calibrated - calibrator.apply(np.zeros((1, 1, target.width)))[0]) * calibrator.temperatures
    index = PatientIndex(np.arange(len(raw)), np.zeros(len(raw), int), len(raw), 1)
    logits = target.centred(target.logits(predictor.predict(rules_named([model[1]]), index, {model[0]: raw})[model][0]))
    return (logits[:-1] - logits[-1]) / step, logits[-1]


def write_onnx(model: ExportedModel, store: Store, trusted: bool, own: Sequence[Model], progress: Progress) -> None:
    (name, _), (fold,) = (wanted := model.models[0]), model.folds(model.models)
    with temporary_scratch() as scratch, TemporaryDirectory() as temporary:
        arm = trained_arm(model, name, scratch, None, trusted, own)
        source = arm.input.graph_input()
        fitted = [model.fitted(member[name], arm.model_settings, "fp32") for member in fold.fits]
        example, data = source.example(TRACED)
        networks = [arm.learner.restore(each, data.spec) for each in fitted]
        graph = Members(source.front, networks, fitted, fold.predictor, wanted).eval()
        path = Path(temporary, names(model.path)[0])
        _save(graph, torch.from_numpy(example), source, model, path)
        error = max(_disagreement(path, source, size, arm, fitted, fold.predictor, wanted) for size in CHECKED)
        if not error <= TOLERANCE:
            raise RunError(
                f"The ONNX graph differs from the model by {error:.2g} in ONNX Runtime, so it was not written."
            )
        for written in Path(temporary).iterdir():
            with written.open("rb") as file:
                store.write_from(written.name, file)
    progress.say(
        f"Wrote {store.path(path.name)}. In ONNX Runtime it agrees with the model within {max(error, 1e-7):.0e}."
    )
    progress.say(f"Its input `{source.name}` is {source.description}.")
    if not graph.rule:
        progress.say(
            f"Note: it scores each {arm.input.noun}. Only the model's own file has the rest of {model_name(wanted)}."
        )


def _save(graph: Members, example: Tensor, source: GraphInput, model: ExportedModel, path: Path) -> None:
    outputs = ["logits", "row_predictions", *(["prediction"] if graph.rule else [])]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            shapes = ({0: torch.export.Dim.DYNAMIC},)
            program = torch.onnx.export(
                graph, (example,), input_names=[source.name], output_names=outputs, dynamic_shapes=shapes, verbose=False
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise RunError(f"torch cannot write this network as ONNX: {cause}") from None
    assert program
    # The exporter notes where each operation came from, with the paths of this machine.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.model.graph.metadata_props.clear()
    program.model.metadata_props.update({"input": source.description, "model_card": model.card})
    program.save(path)


def _disagreement(
    path: Path,
    source: GraphInput,
    size: int,
    arm: Arm,
    fitted: list[FittedModel],
    predictor: FoldPredictor,
    model: ModelId,
) -> float:
    """Returns the largest difference from what `predict` computes on synthetic rows, relative to values above 1."""
    from onnxruntime import InferenceSession

    (example, data), target = source.example(size), predictor.target
    raw = np.array([arm.learner.predict(each, data, np.arange(len(data)), False) for each in fitted], float)
    logits = predictor.calibrators[arm.name].apply(raw)
    ours = [logits.transpose(1, 0, 2), target.probabilities(logits).mean(axis=0)]
    if scores_patients(predictor, model):
        zeros, rules = np.zeros(len(data), int), rules_named([model[1]])
        index = PatientIndex(zeros, zeros, 1, 1)
        ours.append(np.mean([predictor.predict(rules, index, {arm.name: each})[model][0, 0] for each in raw], axis=0))
    theirs = InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, {source.name: example})
    return float(np.max([np.abs(a - b).max() / max(np.abs(a).max(), 1) for a, b in zip(ours, theirs, strict=True)]))
