"""A stand-in for NVIDIA's driver."""

import os

OLD_DRIVER = "echo 'NVIDIA A100, 550.54.15, 8.0'"


def stand_in_driver(folder, script):
    """Returns a PATH on which nvidia-smi is this script."""
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "nvidia-smi").chmod(0o755)
    return f"{folder}{os.pathsep}{os.environ['PATH']}"
