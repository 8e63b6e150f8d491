import shutil
import sys

import pytest
import torch
from PIL import Image

import cvrunner
from cvrunner.backbones.openvino_network import OpenVinoNetwork
from cvrunner.core.errors import TaskError
from cvrunner.inputs.images import dataset as embedding
from tests.studies import patients_csv, run_tiny


def test_runs_that_share_a_cache_embed_once(cohort, tmp_path):
    first, second = (run_tiny(cohort, tmp_path / name, frozen=True, cache=tmp_path / "cache") for name in "ab")
    assert (len(first.worked("embedding")), second.worked("embedding")) == (1, [])
    assert patients_csv(tmp_path / "a") == patients_csv(tmp_path / "b")


def test_a_new_image_is_the_only_one_embedded_again(cohort, tmp_path, monkeypatch):
    embedded, embed = [], embedding.embed

    def watched(backbone, precision, rows, *inputs):
        embedded.append(len(rows))
        return embed(backbone, precision, rows, *inputs)

    monkeypatch.setattr(embedding, "embed", watched)
    monkeypatch.setattr("cvrunner.inputs.images.embedded.IMAGES_PER_TASK", 20)
    data, shared = shutil.copytree(cohort, tmp_path / "data"), {"frozen": True, "cache": tmp_path / "cache"}
    run_tiny(data, tmp_path / "before", **shared)
    # It sorts first, and so moves every other image by one row.
    Image.effect_noise((60, 40), 50).save(data / "SOB_B_F-00-1-100-000.png")
    run_tiny(data, tmp_path / "after", **shared)
    assert embedded == [20, 20, 20, 1]
    run_tiny(data, tmp_path / "uncached", frozen=True)
    assert patients_csv(tmp_path / "after") == patients_csv(tmp_path / "uncached")


@pytest.mark.slow
@pytest.mark.parametrize("backbone", ["test_resnet", "test_vit"])
def test_openvino_gives_torchs_probabilities_and_reports_to_no_one(cohort, tmp_path, monkeypatch, backbone):
    calls, forward = [], OpenVinoNetwork.forward
    monkeypatch.setattr(OpenVinoNetwork, "forward", lambda *given: calls.append(1) or forward(*given))
    for runtime in ("torch", "openvino"):
        assert not calls
        run_tiny(cohort, tmp_path / runtime, backbones=[backbone], frozen=True, precision="fp32", runtime=runtime)
    ours, theirs = (cvrunner.load_run(tmp_path / name).patients["probability"] for name in ("torch", "openvino"))
    assert theirs.tolist() == pytest.approx(ours.tolist(), abs=1e-3) and len(calls) > 1
    assert not [name for name, module in sys.modules.items() if module and name.startswith("openvino_telemetry")]


@pytest.mark.slow
def test_a_network_that_tracing_gets_wrong_is_refused():
    class Branching(torch.nn.Module):
        def forward(self, pictures):
            return pictures.mean((2, 3)) + (1 if pictures[0, 0, 0, 0] > 0 else 2)

    with pytest.raises(TaskError, match="other features"):
        OpenVinoNetwork(Branching(), torch.linspace(-1, 1, 4).expand(8, 3, 4, 4).contiguous(), "fp32")
