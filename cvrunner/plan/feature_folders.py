"""Which arms read feature bags, and from where."""

import os
import re
from pathlib import Path

from cvrunner.config.config import Config
from cvrunner.core.errors import InputError
from cvrunner.sources.bags.bag_folder import CLAM_FOLDERS


def feature_folders(config: Config) -> dict[str, Path]:
    """By the arm's name. Without `arms`, `features` makes one arm, which is named after the folder."""
    if config.features and config.backbones:
        raise InputError("--features stands in place of a backbone. To compare the two, list both under `arms`.")
    if not config.arms:
        return {_arm_name(config.features): config.features} if config.features else {}
    folders = {arm.name: folder for arm in config.arms if (folder := config.of_arm(arm.name).features)}
    if config.features and config.features not in folders.values():
        raise InputError("--features changes nothing: every arm has its own backbone, features or columns.")
    return folders


def reads_pixels(config: Config) -> bool:
    """If not, the table's `image` column holds ids, and no image need exist."""
    return not feature_folders(config) or any(arm.backbone for arm in config.arms)


def _arm_name(folder: Path) -> str:
    whole = Path(os.path.abspath(folder))  # noqa: PTH100  (a link keeps its own name)
    name = whole.parent.name if whole.name in CLAM_FOLDERS else whole.name
    return re.sub(r"[:\x00-\x1f]", "_", name)[:100].strip() or "features"
