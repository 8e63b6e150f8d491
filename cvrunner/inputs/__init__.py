"""What an arm reads. To add a kind of input, write an `Input` and list it in INPUTS."""

from cvrunner.config.training import Training
from cvrunner.inputs.bags import Bags, Mean
from cvrunner.inputs.images import Images
from cvrunner.inputs.images.embedded import Embedded
from cvrunner.inputs.images.plain import PlainImages
from cvrunner.inputs.interface import Input
from cvrunner.inputs.volumes import Scans
from cvrunner.inputs.volumes.embedded import EmbeddedScans, SliceBags

# An arm gets the first of these that claims it and has its learner's form. Bags claim any `features`.
INPUTS: list[type[Input]] = [
    Images,
    Embedded,
    PlainImages,
    Scans,
    EmbeddedScans,
    SliceBags,
    Bags,
    Mean,
]


def input_types(
    settings: Training, backbone: str | None, whole_network: bool = False, of_scans: bool = False
) -> list[type[Input]]:
    """Returns the ways to read what these settings name. An arm of columns alone has none.

    In a study `of_scans`, no arm reads its rows as images.
    """
    kinds = (kind for kind in INPUTS if not (kind.reads_image_files if of_scans else kind.reads_scans))
    return [kind for kind in kinds if kind.claims(settings, backbone) and kind.serves_whole_networks == whole_network]


def input_named(name: str) -> type[Input]:
    return {kind.name: kind for kind in INPUTS}[name]
