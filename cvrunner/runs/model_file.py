"""Reads and writes an exported model: an uncompressed zip file of JSON, text and safetensors."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import BadZipFile, ZipFile, ZipInfo

from pydantic import ValidationError

from cvrunner.aggregation.fold_predictor import FoldPredictor
from cvrunner.config.config import STORED, explain
from cvrunner.core import buckets
from cvrunner.core.errors import InputError
from cvrunner.core.model_ids import ModelId
from cvrunner.core.store import Store
from cvrunner.models.fit import FittedModel
from cvrunner.runs.development import Development, Summarised
from cvrunner.runs.record import RunRecord
from cvrunner.runs.trained import (
    FittedFold,
    LockedPoint,
    RunEnsemble,
    TrainedModel,
    arms_used,
    for_arms,
    only,
)

MODEL_FORMAT_VERSION = 1
SUFFIX = ".cvrunner"
DESCRIPTION, CARD, AGGREGATORS = "model.json", "model_card.txt", "aggregators.safetensors"
MAX_DESCRIPTION_BYTES, MAX_WEIGHTS_BYTES = 1 << 29, 1 << 35


class ModelRecord(Summarised):
    """This is model.json."""

    format_version: int = MODEL_FORMAT_VERSION
    written_by: str
    run: RunRecord  # without patients and paths; its one fold is the final one
    models: list[ModelId]
    magnifications: list[str]
    fold: dict[str, Any]  # as a run's fold.json
    outputs: dict[str, dict[str, int]] = {}  # of each fit of a joint network: which of its outputs are this target's
    further_points: list[LockedPoint] = []
    salt: str
    hashes: dict[str, list[str]]  # for each kind of content, the sorted and salted hashes of the rows that it saw
    development: Development


def salted(salt: str, hashes: Iterable[str]) -> list[str]:
    """Returns hashes that match no other file's, so that two models do not show whom they share."""
    return [hashlib.blake2b(each.encode(), digest_size=8, key=salt.encode()).hexdigest() for each in hashes]


def weights_name(key: str) -> str:
    return f"weights/{key}.safetensors"


def write_model(file: BinaryIO, record: ModelRecord, card: str, others: Iterable[tuple[str, bytes]]) -> None:
    """Writes the model. Its entries have no date, so the same model gives the same bytes."""
    with ZipFile(file, "w") as archive:
        archive.writestr(ZipInfo(DESCRIPTION), record.model_dump_json(indent=None if "columns" in record.fold else 1))
        archive.writestr(ZipInfo(CARD), card)
        for name, content in others:
            archive.writestr(ZipInfo(name), content)


class ExportedModel(TrainedModel):
    is_exported = True

    def __init__(self, path: Path) -> None:
        self.path = path
        buckets.fetch(path)
        try:
            stored = json.loads(self._read(DESCRIPTION, MAX_DESCRIPTION_BYTES))
            if stored["format_version"] > MODEL_FORMAT_VERSION:
                raise InputError(
                    f"{path} was written by a newer cvrunner (format {stored['format_version']}; this one reads up to "
                    f"{MODEL_FORMAT_VERSION}). Upgrade cvrunner to open it."
                )
            self.stored = ModelRecord.model_validate(stored, context=STORED)
        except ValidationError as error:
            raise self._unreadable(explain(error.errors()[0])) from None
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
            raise self._unreadable(f"its {DESCRIPTION} is not ours") from None
        self.record, self.models, self.magnifications = self.stored.run, self.stored.models, self.stored.magnifications
        self.further_points = self.stored.further_points

    @property
    def card(self) -> str:
        return self._read(CARD, MAX_DESCRIPTION_BYTES).decode(errors="replace")

    def folds(self, models: Sequence[ModelId]) -> list[FittedFold]:
        arms, (fold,) = arms_used(self.record, models), self.record.folds
        predictor = FoldPredictor.load(self.stored.fold, self._read(AGGREGATORS), models, self.record.target)
        return [FittedFold(0, for_arms(predictor, arms), [only(member, arms) for member in fold.fits])]

    def fitted(self, key: str, settings: Any, precision: str) -> FittedModel:
        weights, outputs = self._read(weights_name(key)), self.stored.outputs.get(key, {})
        return FittedModel(settings, precision, self.record.target, weights, **outputs)

    def backbones(self, scratch: Store) -> Path:
        return scratch.path()

    def provide_backbone(self, digest: str, scratch: Store) -> None:
        if not digest.isalnum():
            raise self._unreadable("a backbone's name is no hash")
        scratch.write(f"{digest}.safetensors", self._read(weights_name(digest)))

    def seen_contents(self, folds: Sequence[FittedFold], column: str, hashes: Sequence[str]) -> list[bool]:
        known = set(self.stored.hashes.get(column, ()))
        return [each in known for each in salted(self.stored.salt, hashes)]

    @property
    def unchecked(self) -> str:
        return unchecked_in_words(self.stored.hashes)

    def _read(self, name: str, limit: int = MAX_WEIGHTS_BYTES) -> bytes:
        try:
            with ZipFile(self.path) as archive:
                if archive.getinfo(name).file_size > limit:
                    raise self._unreadable(f"its {name} is larger than {limit / 2**30:g} GiB")
                return archive.read(name)
        except KeyError:
            raise self._unreadable(f"it lacks {name}") from None
        except BadZipFile:
            raise self._unreadable("it is damaged, or another kind of file") from None

    def _unreadable(self, cause: str) -> InputError:
        return InputError(f"{self.path} is no run folder, and no model that `cvrunner export` wrote: {cause}.")


def unchecked_in_words(hashes: Mapping[str, object]) -> str:
    how = (
        "recognises one of its patients only by an identical image or bag"
        if hashes
        else "cannot recognise its patients"
    )
    return f"The exported model holds no ids, so it {how}. Make sure yourself that none of them is among the new ones."


def open_model(path: Path) -> TrainedModel:
    """Opens an exported model's file, or a run folder."""
    if path.suffix == SUFFIX and not buckets.exists(path):
        raise InputError(f"There is no file {path}.")
    return ExportedModel(path) if buckets.is_file(path) else RunEnsemble(path)
