"""Bags of features that were computed beforehand, such as those of a slide's tiles, and their means."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from cvrunner.backbones.backbone import Backbone
from cvrunner.config.training import Training
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import counted
from cvrunner.core.units import unit_columns, unit_numbers
from cvrunner.inputs.bags.folder import read_folder
from cvrunner.inputs.bags.merging import MergedBags, content_ranks
from cvrunner.inputs.bags.origins import Origins
from cvrunner.inputs.bags.store import BagIndex, write_bags
from cvrunner.inputs.interface import (
    Explanation,
    GraphInput,
    Input,
    InputText,
    Manifest,
    Originals,
    mean_attributions,
    name_after,
    vectors_name,
)
from cvrunner.inputs.workspace import Workspace
from cvrunner.models.dataset import Form, InputSpec, SharedDataset, Vectors
from cvrunner.models.fit import FitJob, FittedModel
from cvrunner.models.interface import Attribution, Learner, Model
from cvrunner.sources.bag_file import memory_errors, read_bag, read_coordinates
from cvrunner.sources.bag_folder import CLAM_FOLDERS, BagFolder
from cvrunner.sources.bag_manifest import bag_hash

if TYPE_CHECKING:
    from cvrunner.models.profiling import Workload

MOST_TIMED = 1024  # instances of a bag
MERGED = "All the bags that shared a label were merged into one, and each was given the score of that."


class Bags(Input):
    """Each row of the cohort names a file in the arm's `features` folder."""

    name = "bags"
    form: ClassVar[Form] = "bags"
    noun = "bag"
    definition = "A bag is a set of feature vectors, such as those of one slide's tiles."
    how_to_give = "--features; `cvrunner embed` makes them"
    default_learner = "mil"
    uses: ClassVar[tuple[str, ...]] = ("features", "max_bag_size", "merge_bags")

    features = 0  # of each instance
    origins = Origins()
    is_trained = False  # if so, those two are a finished run's, which new bags must match

    @classmethod
    def claims(cls, settings: Training, backbone: str | None) -> bool:
        return bool(settings.features) and not backbone

    @property
    def folder(self) -> Path:
        assert self.settings.features
        return self.settings.features

    def _default_name(self) -> str:
        whole = Path(os.path.abspath(self.folder))  # noqa: PTH100  (a link keeps its own name)
        return name_after(whole.parent.name if whole.name in CLAM_FOLDERS else whole.name)

    def index(self, workspace: Workspace) -> Manifest:
        self.bags = workspace.once(("bags", self.folder), lambda: read_folder(self.folder, workspace))
        self.merged = MergedBags.of(self.bags, unit_numbers(workspace.cohort.images) if self.merges_rows else None)
        self._hashes, self._ranks = pd.Series(self.merged.hashes, dtype="str"), content_ranks(self.bags)
        if self.is_trained:
            self._require_as_trained(workspace)
        else:
            self.features, self.origins = self.bags.width, Origins.of(self.bags)
        return Manifest(self.bags.hashes, [bag.is_blank for bag in self.bags.bags], self.bags.sizes)

    def _require_as_trained(self, workspace: Workspace) -> None:
        if self.features != self.bags.width:
            raise InputError(
                f"The bags in {self.folder} have {counted(self.bags.width, 'feature')}, but the arm {self.arm} was "
                f"trained on {self.features:,}. They must come from the same extractor."
            )
        new = Origins.of(self.bags)
        if differences := new.differences(self.origins):
            raise InputError(
                f"The bags in {self.folder} were not made as those that the arm {self.arm} was trained on: "
                f"{'; '.join(differences)}. Embed the new slides as the run's were."
            )
        if unchecked := new.unchecked(self.origins):
            workspace.progress.say(
                f"Note: the run and the bags in {self.folder} do not both state their {', '.join(unchecked)}, so "
                "make sure yourself that they were made alike."
            )

    @property
    def merges_rows(self) -> bool:
        return self.settings.merge_bags

    def content_hashes(self, images: pd.DataFrame, rows: np.ndarray) -> pd.Series:
        return self._hashes.iloc[rows].reset_index(drop=True)

    def sort_key(self, images: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
        return self._ranks[rows]

    def stored_features(self, rows: np.ndarray) -> np.ndarray:
        return self.bags.means[rows]

    def provenance(self) -> dict[str, Any]:
        return {"features": self.features} | self.origins.stored()

    def key(self, precision: str) -> object:
        """The origins stay out of it, because the bags' values decide a fit, whatever their files say of them."""
        return self.name, {"features": self.features}

    @property
    def spec(self) -> InputSpec:
        return InputSpec(self.features, instances=self.merged.sizes.clip(max=self.settings.max_bag_size).mean())

    def working_copy(self, rows: int) -> tuple[str, int]:
        return vectors_name(self.name, self._hashes.tolist()), BagIndex.of(self.bags).total_bytes

    def workload(self, learner: Learner, job: FitJob) -> "Workload | None":
        from cvrunner.inputs.bags.dataset import synthetic_bags
        from cvrunner.models.profiling import Workload

        if not isinstance(learner, Model):
            return None
        whole = self.merged.sizes.mean()
        sampled = min(round(whole), job.recipe.max_bag_size)
        timed = min(sampled, MOST_TIMED)
        return Workload(learner, job, partial(synthetic_bags, timed, self.features), sampled / timed, whole / timed)

    def share(self, workspace: Workspace, precision: str) -> SharedDataset:
        return workspace.once((self.name, self.folder, self.merges_rows, "shared"), lambda: self._write(workspace))

    def _write(self, workspace: Workspace) -> SharedDataset:
        from cvrunner.inputs.bags.dataset import BagDataset

        name, size = self.working_copy(len(self.bags.bags))
        workspace.require_space(size, f"A working copy of the bags of {self.arm} needs")
        workspace.progress.say(f"Copying the bags of {self.arm}.")
        with workspace.scratch.writing(name) as file:
            index = write_bags(file, self.bags, workspace.shuffle_seed, self.merged)
        return SharedDataset(partial(BagDataset.open, index), (workspace.file(name),))

    def describe(self, learner: Learner, precision: str) -> InputText:
        return InputText(
            model=f"{learner.noun} over each bag's features",
            source=f"took bags of vectors of {counted(self.features, 'feature')}, which had been computed beforehand",
            preparation=[*self.origins.describe(), *([MERGED] if self.merges_rows else [])],
            training=[
                f"Training saw at most {self.settings.max_bag_size:,} of a bag's vectors, drawn anew each epoch, and "
                "the whole bag was scored."
            ],
            size="feature files",
        )

    def restore(self, provenance: dict[str, Any], backbone: Backbone | None, kept_weights: Path) -> None:
        self.features, self.origins, self.is_trained = provenance["features"], Origins.restored(provenance), True

    def graph_input(self) -> GraphInput:
        from cvrunner.inputs.bags.graph import one_bag

        return one_bag(self.features, is_averaged=self.form == "vectors")

    def explain(
        self, rows: pd.DataFrame, learner: Learner, members: Sequence[FittedModel], originals: Originals
    ) -> Iterator[Explanation]:
        from cvrunner.inputs.bags.overview import on_its_slide  # training needs none of the slide readers

        for _, row in rows.iterrows():
            path, bag = self._original_bag(row)
            with memory_errors(path):
                attribution = self._of_row(row, bag, learner, members, originals)
            if not (tiles := read_coordinates(path, len(bag))):
                originals.progress.say(
                    f"Note: {path} has no coordinates, so its instances are drawn in a row."
                    if len(bag) > 1
                    else f"Note: {path} has one vector for its whole slide. Only features of tiles can give a map."
                )
                yield Explanation(attribution)
                continue
            try:
                yield on_its_slide(Explanation(attribution, tiles=tiles), path, row["image"], originals)
            except InputError as error:
                originals.progress.say(f"Note: the tiles are drawn without their slide. {error}")
                yield Explanation(attribution, tiles=tiles)

    def _of_row(
        self, row: pd.Series, bag: np.ndarray, learner: Learner, members: Sequence[FittedModel], originals: Originals
    ) -> Attribution:
        """Returns the attribution of one bag's instances, among all those that were scored with them."""
        rows, ids = originals.rows, unit_columns(originals.rows)
        others = rows[(rows[ids] == row[ids]).all(axis=1) & (rows["image"] != row["image"]) & self.merges_rows]
        merged = (
            np.concatenate([bag, *(self._original_bag(other)[1] for _, other in others.iterrows())])
            if len(others)
            else bag
        )
        whole = self._attribute(merged, learner, members)
        return Attribution(
            whole.logits[: len(bag)], None if whole.attention is None else whole.attention[: len(bag)], len(merged)
        )

    def _attribute(self, bag: np.ndarray, learner: Learner, members: Sequence[FittedModel]) -> Attribution:
        import torch

        return mean_attributions(learner, members, InputSpec(self.features), [torch.from_numpy(bag)])[0]

    def _original_bag(self, row: pd.Series) -> tuple[Path, np.ndarray]:
        root, folder = self.folder, BagFolder(self.folder)
        folder.fetch(found := folder.find(row["image"]))
        for name in found:
            if bag_hash(bag := read_bag(root / name)) == row[self.hash_column]:
                return root / name, bag
        fault = (
            f"{root / found[0]} is not the bag that the run scored" if found else f"{root} has no bag of {row['image']}"
        )
        raise InputError(f"{fault}. Name the folder of {self.arm} with --features.")


class Mean(Bags):
    """Each bag is reduced to the mean of its instances."""

    name = "mean"
    form = "vectors"
    uses = ("features", "merge_bags")

    @property
    def spec(self) -> InputSpec:
        return InputSpec(self.features)

    def working_copy(self, rows: int) -> tuple[str, int]:
        return vectors_name(self.name, self._hashes.tolist()), 4 * self.features * rows

    def workload(self, learner: Learner, job: FitJob) -> None:
        return None

    def _write(self, workspace: Workspace) -> SharedDataset:
        return workspace.share_vectors(self.working_copy(0)[0], lambda: self.merged.means)

    def describe(self, learner: Learner, precision: str) -> InputText:
        text = super().describe(learner, precision)
        preparation = [*text.preparation, "Each bag was reduced to its mean vector."]
        return InputText(f"{learner.noun} on each bag's mean", text.source, preparation, size=text.size)

    def _attribute(self, bag: np.ndarray, learner: Learner, members: Sequence[FittedModel]) -> Attribution:
        """Scores each instance alone. For a linear learner these logits average to the bag's."""
        logits = [learner.predict(member, Vectors(bag), np.arange(len(bag)), False) for member in members]
        return Attribution(np.mean(logits, axis=0) / len(bag))
