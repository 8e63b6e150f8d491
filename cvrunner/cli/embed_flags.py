"""The command line of `cvrunner embed`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from cvrunner.cli.flags import COLUMN_FLAGS, FILE_FLAGS, SHARED_FLAGS, TABLE_FLAGS, Flags, with_flags
from cvrunner.cli.stopping import if_killed

SLIDE_FLAGS: Flags = {
    "data": (list[Path], "--data", "A table of slides, a folder of them, or one slide."),
    "image_column": COLUMN_FLAGS["image_column"],
    "image_root": TABLE_FLAGS["image_root"],
    **FILE_FLAGS,
    "config": (Path, "--config", "A YAML file of settings, such as `pooling` or `precision`. Flags override it."),
}
BACKBONE_FLAGS: Flags = {
    "backbones": (list[str], "--backbone", "The network that embeds the tiles, named as for cv."),
    **{key: SHARED_FLAGS["Training"][key] for key in ("pretrained", "image_size")},
    "trust_remote_code": (bool, "--trust-remote-code", "Run the Python code that comes with the model."),
}


@with_flags(
    {"Slides": SLIDE_FLAGS, "Backbone": BACKBONE_FLAGS, "Machines (a fit is a slide)": SHARED_FLAGS["Machines"]}
)
def embed(
    out: Annotated[Path, typer.Option(help="Folder for the features; repeat the command to carry on in it.")],
    mpp: Annotated[float, typer.Option(help="Microns a pixel of the tiles; 0.5 is about 20×.")] = 0.5,
    tile_size: Annotated[
        int | None, typer.Option(help="A tile's side in pixels. Default: the network's input.")
    ] = None,
    min_tissue: Annotated[float, typer.Option(help="The least share of a tile that must be tissue.")] = 0.25,
    slide_mpp: Annotated[float | None, typer.Option(help="Microns a pixel of the slides that state none.")] = None,
    pt: Annotated[bool, typer.Option(help="Also write the .pt files that CLAM trains on.")] = True,
    **settings: Any,
) -> None:
    """Cut whole slides into tiles of tissue, and write their features for --features, CLAM or TRIDENT."""
    from cvrunner.cli import exit_status  # which imports this file
    from cvrunner.commands.embed import EmbedOptions, embed
    from cvrunner.config.loading import load_config
    from cvrunner.report.terminal import Display, console

    with exit_status(), if_killed(), Display(console()) as display:
        options = EmbedOptions(mpp, tile_size, min_tissue, slide_mpp, pt)
        embed(load_config(settings.pop("config"), **settings), options, out.expanduser(), display)
