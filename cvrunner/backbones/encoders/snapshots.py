"""Finds a model's files in a repository of the Hugging Face hub, or in a local folder of the same layout."""

import json
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, GatedRepoError

from cvrunner.core.errors import InputError

CONFIG = "config.json"
WEIGHTS = ("model.safetensors", "pytorch_model.bin")
CACHE_PREFIX = "models--"


@dataclass(frozen=True)
class Snapshot:
    location: str  # OWNER/NAME, or a folder's path
    revision: str | None = None
    is_local: bool = False

    @classmethod
    def of(cls, repository: str, folder: Path | None) -> "Snapshot":
        """Returns the folder's snapshot if there is one, or else that of `repository`, which may end in @REVISION."""
        if folder:
            return cls(str(folder.resolve()), is_local=True)
        location, _, revision = repository.partition("@")
        return cls(location, revision or None)

    @property
    def title(self) -> str:
        return folder_name(Path(self.location)) if self.is_local else self.location

    def file(self, name: str) -> Path:
        if not self.is_local:
            return Path(hf_hub_download(self.location, name, revision=self.revision))
        if not (file := Path(self.location, name)).is_file():
            raise FileNotFoundError(f"{self.location} has no {name}.")
        return file

    def config(self) -> dict:
        try:
            return json.loads(self.file(CONFIG).read_bytes())
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise InputError(f"The {CONFIG} of {self.title} is not JSON: {error}") from None

    def weights(self) -> Path:
        try:
            return self.file(WEIGHTS[0])
        except (EntryNotFoundError, FileNotFoundError):
            return self.file(WEIGHTS[1])


def snapshot_folder(text: str) -> Path | None:
    """Returns the folder that `text` names, if it holds a model. One of the hub's cache means its main revision."""
    folder = Path(text).expanduser()
    if folder.name.startswith(CACHE_PREFIX) and (main := folder / "refs" / "main").is_file():
        folder = folder / "snapshots" / main.read_text().strip()
    return folder if (folder / CONFIG).is_file() else None


def folder_name(folder: Path) -> str:
    """Returns a name for the tables. In the hub's cache that is the repository's, because the folder's is a commit."""
    folder = folder.resolve()
    repository = folder.parent.parent.name
    return repository.rpartition("--")[2] if repository.startswith(CACHE_PREFIX) else folder.name


def is_for_timm(config: dict) -> bool:
    return "architecture" in config and config.get("model_type") in (None, "timm_wrapper")


def gated_model_advice(error: BaseException | None, repository: str) -> str | None:
    """Returns how to get access, if the hub refused it. The libraries wrap that refusal in errors of their own."""
    while error and not isinstance(error, GatedRepoError):
        error = error.__cause__
    if not error:
        return None
    return (
        f"{repository} is gated. Ask for access at https://huggingface.co/{repository}. Once you have it, run "
        "`hf auth login` on this machine, or set HF_TOKEN to a token that may read gated repositories."
    )
