"""What a kind of input must offer. `cv`, `predict`, `explain` and `audit` make the same calls on each.

Inputs import torch inside their methods, so that a run can be opened and described without it.
"""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from PIL import Image

from cvrunner.audit import Finding
from cvrunner.backbones.backbone import Backbone
from cvrunner.cluster.node import Node, SharedFile
from cvrunner.cluster.resources import Request
from cvrunner.cluster.tasks import Task
from cvrunner.cohort.cohort import Cohort, feature_hash_column
from cvrunner.config.training import Training
from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import fingerprint
from cvrunner.core.progress import Progress
from cvrunner.core.slices import ShownSlice
from cvrunner.inputs.workspace import Workspace
from cvrunner.models.dataset import Dataset, Form, InputSpec, SharedDataset
from cvrunner.models.fit import FitJob, FittedModel
from cvrunner.models.interface import Attribution, Learner
from cvrunner.sources.bag_file import TileCoordinates
from cvrunner.sources.scaling import IntensityScale

if TYPE_CHECKING:
    import torch

    from cvrunner.models.profiling import Workload


@dataclass(frozen=True)
class Manifest:
    """A manifest says what each row of the cohort holds, so that fits can be named by it and copies be found."""

    hashes: Sequence[str]
    is_blank: Sequence[bool]  # a blank row is the same for everyone, and so says nothing of a patient
    sizes: np.ndarray | None = None  # where rows differ in size; the audit checks that it gives no label away
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)  # for the audited cohort, as NAME:ARM
    shortcuts: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # that should not give a label away either
    findings: Sequence[Finding] = ()


@dataclass(frozen=True)
class InputText:
    """The report says these things of an arm's input."""

    model: str  # the arm as a noun phrase, as in "a regression on each bag's mean"
    source: str  # completes "The arm X ...", as in "took bags of vectors"
    preparation: list[str] = field(default_factory=list)  # sentences on what was done to every row
    training: list[str] = field(default_factory=list)  # sentences on what was done to the training rows
    size: str = ""  # its cells in the table of arms
    normalisation: str = ""


@dataclass(frozen=True)
class Originals:
    """`explain` finds a finished run's own files here."""

    image_root: Path
    scale: IntensityScale
    slides: Path | None
    progress: Progress
    rows: pd.DataFrame  # all of the run's


@dataclass(frozen=True)
class Explanation:
    """An explanation is one row's attribution, as the mean over members, with what is known of where its places lie."""

    attribution: Attribution
    picture: Image.Image | None = None  # to draw it over, which may have been made smaller
    picture_size: tuple[float, float] = (0, 0)  # in the unit of the next two
    extent: tuple[float, float, float, float] | None = None  # left, right, bottom and top of a square map
    tiles: TileCoordinates | None = None
    read_tiles: Callable[[Sequence[int]], list[Image.Image]] | None = None  # by their positions in the bag
    slices: Sequence[ShownSlice] = ()  # of a scan, which are the first axis of the attribution's places


@dataclass(frozen=True)
class GraphInput:
    """This is the one input of an ONNX graph, whose first axis may have any size."""

    name: str
    description: str
    # It takes that input and the members' networks, and returns each one's (rows, outputs).
    front: "torch.nn.Module"
    # It returns synthetic input whose first axis has the given size, and the same rows as a learner gets them.
    example: Callable[[int], tuple[np.ndarray, Dataset]]


class Input(ABC):
    """An input is what one arm reads. Its methods are called in the order in which they stand here."""

    name: ClassVar[str]  # in run.json
    form: ClassVar[Form]  # in which its learner gets the rows
    noun: ClassVar[str]  # the report's word for a row
    definition: ClassVar[str] = ""  # a sentence that explains that word, where it needs one
    given_as: ClassVar[str] = "features"  # completes "The arm has ..."
    how_to_give: ClassVar[str] = "--features"  # completes "This learner needs ..."
    default_learner: ClassVar[str] = "probe"
    uses: ClassVar[tuple[str, ...]] = ("features",)  # the config keys that it reads, and that other inputs may not
    reads_image_files: ClassVar[bool] = False  # whether the cohort's `image` column must name files
    reads_scans: ClassVar[bool] = False  # whether each row must name a volume, and stays one row
    defaults: ClassVar[Mapping[str, Any]] = {}  # for the settings that neither the user nor the learner gave
    trains_backbone: ClassVar[bool] = False  # if so, a fit takes a whole GPU, and may be compiled
    serves_whole_networks: ClassVar[bool] = False  # see `Learner.is_whole_network`

    backbone: Backbone | None = None
    weights: SharedFile | None = None  # of that backbone

    @classmethod
    @abstractmethod
    def claims(cls, settings: Training, backbone: str | None) -> bool:
        """Returns whether it can read what an arm's settings, or its `backbone`, name."""

    def __init__(self, arm: str | None, settings: Training, backbone: str | None = None) -> None:
        """Checks the settings and reads nothing. Without a name, the arm is called after its `features`."""
        # A network on stored features is too small to gain from mixed precision, so no hardware renames its fits.
        self.settings = settings.model_copy(update={"precision": "fp32"})
        self.arm = arm or self._default_name()

    def _default_name(self) -> str:
        return name_after(Path(os.path.abspath(self.settings.features or "")).name)  # noqa: PTH100

    def fetch(self, workspace: Workspace, download: bool = True) -> None:  # noqa: B027
        """Gets any weights that it needs, before the slow work. A dry run makes do with random ones."""

    @property
    def keys_read(self) -> set[str]:
        """These are the keys of `uses` that it reads under its own settings."""
        return set(self.uses)

    def announce(self, workspace: Workspace, keep: bool) -> None:  # noqa: B027
        """Says what it will `index`, so that inputs can share one reading. Without `keep`, nothing will be trained."""

    @abstractmethod
    def index(self, workspace: Workspace) -> Manifest:
        """Reads and checks every row, and raises one InputError that names all that cannot be used."""

    @property
    def hash_column(self) -> str:
        """The audited cohort has the manifest's hashes in this column."""
        return feature_hash_column(self.arm)

    @property
    def merges_rows(self) -> bool:
        """Whether each row stands for all the rows of its unit."""
        return False

    def content_hashes(self, images: pd.DataFrame, rows: np.ndarray) -> pd.Series:
        """Returns a hash of what its learner sees of each of `images`, which are these `rows` of those indexed."""
        return images[self.hash_column]

    def sort_key(self, images: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
        """Returns the values that order a patient's rows for training. They must not depend on the files' names."""
        return images[self.hash_column].to_numpy()

    def masked_slices(self, cohort: Cohort) -> Iterator[ShownSlice] | None:
        """Returns for each indexed row a slice with the outline of its mask, if it reads masks."""
        return None

    def stored_features(self, rows: np.ndarray) -> np.ndarray | None:
        """Returns one vector for each of these indexed rows, if the rows are features that were made elsewhere."""
        return None

    def provenance(self) -> dict[str, Any]:
        """Returns what new rows must share with these, apart from the backbone. run.json stores it."""
        return {}

    def key(self, precision: str) -> object:
        """Returns all that decides what its learner sees, apart from the rows' hashes and the recipe."""
        return self.name, self.provenance()

    @property
    @abstractmethod
    def spec(self) -> InputSpec:
        """The driver estimates the size of a model from this, without any data or weights."""

    def working_copy(self, rows: int) -> tuple[str, int]:
        """Returns a name for what `share` writes, which arms with the same rows have in common, and its bytes."""
        return self.arm, 0

    def workload(self, learner: Learner, job: FitJob) -> "Workload | None":
        """Returns what to profile for this arm's time and memory, or None if its cost is too small to matter."""
        return None

    def prepare(self, workspace: Workspace, precision: str, request: Request) -> list[Task]:
        """Does the slow work of `share` that the driver can do, and returns the tasks that must do the rest."""
        self.share(workspace, precision)
        return []

    @abstractmethod
    def share(self, workspace: Workspace, precision: str) -> SharedDataset:
        """Returns the rows as any node can open them. It is called for each fit, so it must write them only once."""

    def read(self, workspace: Workspace, precision: str, gpu: bool) -> Dataset:
        """Returns the rows in this process, as its fits would see them."""
        return self.share(workspace, precision).open(Node("this process", []))

    @abstractmethod
    def describe(self, learner: Learner, precision: str) -> InputText:
        """Returns what the report says of it. Only the settings, the backbone and the provenance may be used."""

    # A finished run

    @property
    def frozen_weights(self) -> SharedFile | None:
        """The run folder keeps these, because its fits are nothing without them."""
        return None

    def restore(self, provenance: dict[str, Any], backbone: Backbone | None, kept_weights: Path) -> None:
        """Takes up what a run stored, in place of `fetch`. `index` must then refuse rows of another provenance."""
        self.backbone = backbone

    def fetch_again(self, workspace: Workspace, backbone: str | None) -> None:  # noqa: B027
        """Gets the weights that a restored input's fits started from, so that more can be trained.

        `backbone` is the config's name for them.
        """

    def graph_input(self) -> "GraphInput":
        """Returns how a restored input's rows enter a network that runs without cvrunner."""
        raise InputError(f"The input of {self.arm} cannot be written as ONNX.")

    def explain(
        self, rows: pd.DataFrame, learner: Learner, members: Sequence[FittedModel], originals: Originals
    ) -> Iterator[Explanation]:
        """Yields an explanation of each of these rows of the run. A file that has changed since is refused."""
        raise InputError(f"The arm {self.arm} reads nothing that can be drawn.")


def name_after(text: str) -> str:
    """Returns a file's or a folder's name as the name of an arm."""
    return re.sub(r"[:\x00-\x1f]", "_", text)[:100].strip() or "features"


def mean_attributions(
    learner: Learner, members: Sequence[FittedModel], spec: InputSpec, inputs: list
) -> list[Attribution]:
    """Returns each row's attribution, as the mean over the members."""
    of_members = [learner.attribute(member, spec, inputs) or [] for member in members]
    if not all(of_members):
        raise InputError(f"The learner {learner.name} cannot say where it looked.")
    return [
        Attribution(
            np.mean([each.logits for each in own], axis=0),
            None if own[0].attention is None else np.mean([each.attention for each in own], axis=0),
        )
        for own in zip(*of_members, strict=True)
    ]


def vectors_name(*content: object) -> str:
    """Returns the name of the working copy of some features."""
    return f"features-{fingerprint(*content)}"
