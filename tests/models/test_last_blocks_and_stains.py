import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load

import cvrunner
from cvrunner.backbones.last_blocks import blocks_of, freeze_before_last_blocks
from cvrunner.backbones.networks import choose_backbone, fetch
from cvrunner.inputs.images.stains import STAINS, draw_stains, restained
from cvrunner.runs.folder import RunFolder
from tests.studies import TINY


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "blocks", "first_trained"),
    [
        ("resnet50", 16, "layer4.1."),
        ("efficientnet_b0", 16, "blocks.5.3."),
        ("densenet121", 58, "features.denseblock4.denselayer15."),
        ("vit_small_patch16_224", 12, "blocks.10."),
        ("swin_tiny_patch4_window7_224", 12, "layers.3.blocks.0."),
        ("convnext_tiny", 18, "stages.3.blocks.1."),
    ],
)
def test_the_blocks_are_those_of_the_papers(name, blocks, first_trained):
    with torch.device("meta"):
        network = timm.create_model(name)
    freeze_before_last_blocks(network, 2)
    assert len(list(blocks_of(network))) == blocks
    assert next(key for key, each in network.named_parameters() if each.requires_grad).startswith(first_trained)


@pytest.mark.slow
def test_the_earlier_blocks_keep_their_weights_and_their_running_statistics(cohort, tmp_path):
    cvrunner.fixed_split(cohort, tmp_path, quiet=True, last_blocks=1, **TINY)
    folder, start = RunFolder(tmp_path), load(fetch(choose_backbone("test_resnet"), 32, False, 42)[1])
    trained = load(folder.weights(*folder.record().folds[0].fits[0].values()))
    assert {key.partition(".")[0] for key in start if not torch.equal(start[key], trained[key])} == {"layer4"}


def test_each_stain_is_scaled_and_shifted_by_itself():
    amounts = np.array([[0.8, 0.1, 0], [0.2, 0.6, 0], [0.5, 0.5, 0.1], [0.3, 0.2, 0.3]])
    image = torch.tensor((256 * np.exp(-amounts @ STAINS) - 1).T, dtype=torch.float32).expand(500, 3, 4)[..., None]
    torch.testing.assert_close(
        restained(image, torch.from_numpy(draw_stains(np.random.default_rng(0), 500, 0))), image, atol=1e-3, rtol=0
    )
    changed = restained(image, torch.from_numpy(draw_stains(np.random.default_rng(0), 500, 0.05)))[..., 0].mT.numpy()
    found = -np.log((changed + 1) / 256) @ np.linalg.inv(STAINS)
    for stain in range(3):
        (scales, shifts), residuals, *_ = np.polyfit(amounts[:, stain], found[..., stain].T, 1, full=True)
        assert residuals.max() < 1e-8
        assert [scales.min(), scales.max(), shifts.min(), shifts.max()] == pytest.approx(
            [0.95, 1.05, -0.05, 0.05], abs=2e-3
        )
