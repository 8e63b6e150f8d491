"""Stand-ins for NVIDIA's driver, and for what torch says on a Mac."""

import os
from types import SimpleNamespace

OLD_DRIVER = "echo 'NVIDIA A100, 550.54.15, 8.0'"


def stand_in_driver(folder, script):
    """Returns a PATH on which nvidia-smi is this script."""
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "nvidia-smi").chmod(0o755)
    return f"{folder}{os.pathsep}{os.environ['PATH']}"


def as_on_a_mac(monkeypatch, has_gpu=True):
    monkeypatch.setattr("torch.accelerator.current_accelerator", lambda **_: SimpleNamespace(type="mps"))
    monkeypatch.setattr("torch.accelerator.is_available", lambda: has_gpu)
