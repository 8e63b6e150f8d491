import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import ks_2samp
from torchvision import transforms
from torchvision.transforms import functional

from cvrunner.inputs.images.augment import augment, coefficients, draw
from tests.models.fits import STUDY, cache_of

SHAPES = [(460, 700), (700, 460), (300, 300), (328, 500), (90, 1001), (1203, 100)]


def smooth_picture(shape, seed=0):
    coarse = np.random.default_rng(seed).integers(0, 256, (max(shape[0] // 40, 3), max(shape[1] // 40, 3), 3))
    return Image.fromarray(coarse.astype(np.uint8)).resize(shape[::-1], Image.Resampling.BICUBIC)


def test_evaluation_pixels_are_torchvisions(tmp_path):
    random = np.random.default_rng(0)
    pictures = [Image.fromarray(random.integers(0, 256, (*shape, 3), dtype=np.uint8)) for shape in SHAPES]
    crops = cache_of(tmp_path, pictures, 224).centre_crops(np.arange(len(SHAPES)), 224)
    for crop, picture in zip(crops, pictures, strict=True):
        expected = np.asarray(functional.center_crop(functional.resize(picture, 256), 224))
        assert np.abs(crop.astype(int) - expected).max() <= 1


@pytest.mark.parametrize("shape", SHAPES[:5])
def test_crops_follow_torchvisions_distribution(shape):
    torch.manual_seed(0)
    blank = torch.empty(1, *shape)
    theirs = np.array([transforms.RandomResizedCrop.get_params(blank, (0.8, 1), (3 / 4, 4 / 3)) for _ in range(1500)])
    ours = draw(np.random.default_rng(0), np.tile(shape, (20_000, 1)), STUDY).boxes
    for measure in (*np.eye(4), [0, 0, 1, 1], [0, 0, 1, -1]):
        assert ks_2samp(ours @ measure, theirs @ measure).pvalue > 1e-3


def test_angles_flips_and_colours_follow_torchvisions_distribution():
    torch.manual_seed(0)
    ours = draw(np.random.default_rng(0), np.tile((460, 700), (20_000, 1)), STUDY)
    angles = [transforms.RandomRotation.get_params([-15, 15]) for _ in range(2000)]
    assert ks_2samp(ours.angles, angles).pvalue > 1e-3
    jitter = transforms.ColorJitter(0.1, 0.1, 0.1)
    theirs = [jitter.get_params(jitter.brightness, jitter.contrast, jitter.saturation, None) for _ in range(2000)]
    for step in range(3):
        assert ks_2samp(ours.colour_factors[ours.colour_order == step], [row[1 + step] for row in theirs]).pvalue > 1e-3
    assert np.unique(ours.colour_order, axis=0, return_counts=True)[1] / 20_000 == pytest.approx([1 / 6] * 6, abs=0.01)
    assert np.unique(ours.flips, axis=0, return_counts=True)[1] / 20_000 == pytest.approx([1 / 4] * 4, abs=0.01)


def test_the_same_draws_give_torchvisions_picture_in_a_batch_of_mixed_shapes(tmp_path):
    pictures = [smooth_picture(shape, seed) for seed, shape in enumerate(SHAPES * 3)]
    pixels, rows = cache_of(tmp_path, pictures, 224), np.arange(len(pictures))
    draws = draw(np.random.default_rng(1), pixels.index.original, STUDY)
    ours = augment(
        torch.from_numpy(pixels.padded(rows)), torch.from_numpy(coefficients(draws, pixels.index, rows)), 224
    )

    steps = functional.adjust_brightness, functional.adjust_contrast, functional.adjust_saturation
    for row, picture in enumerate(pictures):
        picture = functional.resized_crop(picture, *draws.boxes[row].astype(int), (224, 224))
        for wanted, flip in zip(draws.flips[row], (functional.hflip, functional.vflip), strict=True):
            picture = flip(picture) if wanted else picture
        expected = functional.to_tensor(functional.rotate(picture, draws.angles[row], Image.Resampling.BILINEAR))
        for step, factor in zip(draws.colour_order[row], draws.colour_factors[row], strict=True):
            expected = steps[step](expected, factor)
        assert (ours[row] - 255 * expected).abs().mean() < 1
