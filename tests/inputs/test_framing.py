"""Under `framing: whole`, no part of an image is lost in scoring or in training."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageOps
from sklearn.metrics import roc_auc_score

import cvrunner
from cvrunner.commands.explain import ExplainOptions, explain
from cvrunner.config.loading import load_config
from cvrunner.core.errors import InputError
from cvrunner.inputs.images import AUGMENTATION_KEYS, Images
from cvrunner.inputs.images.augment import augment, coefficients, draw
from cvrunner.models.finetune import FineTune
from cvrunner.plan.arms import arms_of
from cvrunner.sources.framing import CROP, WHOLE, Framing
from tests.backbones.encoders.hubs import fetched
from tests.bags import run_bags
from tests.inputs.test_augment import SHAPES, smooth_picture
from tests.models.fits import STUDY, cache_of
from tests.studies import Transcript

GEOMETRY = replace(STUDY, colour_jitter=0)
BACKGROUND = 60
CORNER_COLOURS = np.array([[255, 60, 60], [60, 255, 60], [60, 60, 255], [255, 255, 255]])


def augmented(folder, picture, framing, recipe, size=96, count=60):
    """Returns (count, size, size, 3) training images."""
    pixels, rows = cache_of(folder, [picture], size, framing), np.zeros(count, int)
    draws = draw(np.random.default_rng(0), pixels.index.original[rows], recipe, framing)
    numbers = torch.from_numpy(coefficients(draws, pixels.index, rows))
    return augment(torch.from_numpy(pixels.padded(rows)), numbers, size).permute(0, 2, 3, 1).numpy()


def with_marked_corners(height, width, mark=30):
    pixels = np.full((height, width, 3), BACKGROUND, np.uint8)
    pixels[:mark, :mark], pixels[:mark, -mark:], pixels[-mark:, :mark], pixels[-mark:, -mark:] = CORNER_COLOURS
    return Image.fromarray(pixels)


def marks_in(images):
    """Returns the (images, size, size, 4) share of each pixel that each corner's mark covers."""
    shares = (images - BACKGROUND) / (255 - BACKGROUND)
    white = shares.min(axis=3, keepdims=True)
    return np.concatenate([shares - white, white], axis=3).clip(0)


def centres_of(marks):
    """Returns the (images, 4, 2) x and y."""
    places = np.indices(marks.shape[1:3])[::-1]
    return np.einsum("nyxm,pyx->nmp", marks, places) / marks.sum(axis=(1, 2))[..., None]


@pytest.mark.parametrize("shape", [(300, 400), (400, 200), (300, 300)])
def test_a_whole_image_is_scored_as_pillow_pads_it(tmp_path, shape):
    picture = ImageOps.expand(smooth_picture(np.subtract(shape, 20).tolist()), 10, (200, 100, 50))
    (scored,) = cache_of(tmp_path, [picture], 224, WHOLE).centre_crops(np.arange(1), 224)
    assert np.array_equal(scored, ImageOps.pad(picture, (224, 224), Image.Resampling.BILINEAR, (200, 100, 50)))


@pytest.mark.parametrize("size", [32, 33])
def test_an_image_of_any_shape_keeps_its_proportions_to_a_pixel(tmp_path, size):
    shapes = np.array([*SHAPES, (1, 1), (1, 5000), (5000, 2)])
    pixels = cache_of(tmp_path, [Image.new("RGB", (w, h), (9, 99, 199)) for h, w in shapes], size, WHOLE)
    exact = size * shapes / shapes.max(axis=1, keepdims=True)
    assert np.abs(pixels.index.resized - exact.clip(1)).max() <= 1
    # Plain images of different shapes cannot be told apart.
    assert (pixels.centre_crops(np.arange(len(shapes)), size) == (9, 99, 199)).all()


@pytest.mark.parametrize("framing", [WHOLE, Framing("stretch")])
@pytest.mark.parametrize("shape", [(300, 300), (200, 400), (420, 280)])
@pytest.mark.parametrize("strong", [{}, {"rotation_degrees": 180, "min_crop_area": 0.3}])
def test_training_keeps_all_of_each_corner_in_view(tmp_path, framing, shape, strong):
    images = augmented(tmp_path, with_marked_corners(*shape), framing, replace(GEOMETRY, **strong), count=30)
    marks = marks_in(images)
    # The marks' centres span a rectangle, whose area gives the zoom and so the area that each mark must have.
    top_left, top_right, bottom_left, _ = centres_of(marks).transpose(1, 0, 2)
    across, down = (np.linalg.norm(other - top_left, axis=1) for other in (top_right, bottom_left))
    expected = 30**2 * across * down / np.prod(np.subtract(shape, 30))
    assert marks.sum(axis=(1, 2)) / expected[:, None] == pytest.approx(1, abs=0.08)
    proportions = (shape[1] - 30) / (shape[0] - 30) * (1 if framing == WHOLE else shape[0] / shape[1])
    assert across / down == pytest.approx(proportions, rel=0.02)
    assert images.min() == pytest.approx(BACKGROUND, abs=0.01)  # no black corners
    assert across.std() > 1 and (top_right + bottom_left).std(axis=0).max() > 1


def test_the_studys_crop_loses_corners_in_training(tmp_path):
    areas = marks_in(augmented(tmp_path, with_marked_corners(300, 300), CROP, GEOMETRY)).sum(axis=(1, 2))
    assert (areas.min(axis=1) < 0.5 * (30 * 96 / 300) ** 2).mean() > 0.5


@pytest.mark.parametrize("framing", [WHOLE, Framing("stretch")])
def test_without_augmentation_training_sees_what_is_scored(tmp_path, framing):
    nothing = replace(GEOMETRY, min_crop_area=1, rotation_degrees=0, flip_probability=0)
    (trained_on,) = augmented(tmp_path, picture := smooth_picture((200, 400)), framing, nothing, count=1)
    (scored,) = cache_of(tmp_path, [picture], 96, framing).centre_crops([0], 96)
    assert np.abs(trained_on - scored).max() < 0.01


def arm_of(**settings):
    return arms_of(load_config(backbones=["test_resnet"], **settings))[0]


@pytest.mark.parametrize(
    ("settings", "expected", "words"),
    [
        ({}, (0.5, 0.5), "horizontal and vertical flips (probability 0.5)"),
        ({"flip_probability": 0}, (0, 0), "no flips"),
        ({"vertical_flip": False}, (0.5, 0), "horizontal flips (probability 0.5), no vertical flips"),
        ({"flip_probability": 0, "vertical_flip": True}, (0, 0.5), "no horizontal flips, vertical flips (probability"),
        ({"flip_probability": 0.2, "horizontal_flip": 1}, (1, 0.2), "(probability 1), vertical flips (probability 0.2"),
    ],
)
def test_each_flip_has_its_own_probability(tmp_path, settings, expected, words):
    arm = arm_of(colour_jitter=0, **settings)
    images = augmented(tmp_path, with_marked_corners(100, 100), WHOLE, arm.recipe, size=32, count=1000)
    assert (centres_of(marks_in(images))[:, 0] > 16).mean(axis=0) == pytest.approx(expected, abs=0.06)
    images_input = Images(None, arm.settings)
    images_input.backbone, _ = fetched("test_resnet", pretrained=False)
    assert words in images_input.describe(FineTune(), "fp32").training[0]


def test_the_same_flips_get_the_same_key_however_they_are_given():
    def key(**settings):
        return arm_of(**settings).recipe.for_key(AUGMENTATION_KEYS)

    assert key() == key(horizontal_flip=True, vertical_flip=0.5) == key(flip_probability=0.5)
    assert key(vertical_flip=0) == key(flip_probability=0, horizontal_flip=True)
    assert (
        len({str(each) for each in (key(), key(vertical_flip=0), key(horizontal_flip=0), key(flip_probability=0))}) == 4
    )
    with pytest.raises(InputError, match="vertical_flip"):
        key(vertical_flip=2)


@pytest.fixture(scope="module")
def lesions(tmp_path_factory):
    """Half of these tall synthetic images have a bright lesion near the top, on the left or on the right."""
    root, random, centres = tmp_path_factory.mktemp("lesions"), np.random.default_rng(0), {}
    for row in range(60):
        pixels = random.normal(100, 10, (160, 120, 3)).astype(np.uint8)
        if row % 2:
            x, _ = centres[f"p{row}"] = random.choice([30, 90]), 13
            pixels[2:24, x - 14 : x + 14] = 250
        Image.fromarray(pixels).save(root / f"{row}.png")
    rows = np.arange(60).astype(str)
    pd.DataFrame({"image": rows, "patient": "p" + rows, "label": np.arange(60) % 2}).to_csv(root / "t.csv", index=False)
    tuned = {"epochs": 8, "schedule": "cosine", "batch_size": 5, "learning_rate": 3e-3, "vertical_flip": False}
    arms = [
        {"name": "whole", "backbone": "test_resnet", "frozen": True},
        {"name": "crop", "backbone": "test_resnet", "frozen": True, "framing": "crop"},
        {"name": "tuned", "backbone": "test_resnet", **tuned},
    ]
    settings = {"pretrained": False, "image_size": 64, "precision": "fp32", "framing": "auto", "methods": ["mean"]}
    run_bags(root / "run", data=root / "t.csv", arms=arms, **settings)
    return root, centres


def aurocs(patients):
    of_mean = patients.query("method == 'mean'").groupby("backbone")
    return {name: roc_auc_score(own["label"], own["probability"]) for name, own in of_mean}


@pytest.mark.slow
def test_a_lesion_near_the_top_is_found_in_the_whole_image_and_missed_in_the_crop(lesions):
    root, _ = lesions
    found = aurocs(cvrunner.load_run(root / "run").patients)
    assert min(found["whole"], found["tuned"]) > 0.95 and found["crop"] < 0.7
    arms = json.loads((root / "run/run.json").read_text())["arms"]
    assert "a long side of 64 pixels" in (text := arms["whole"]["text"]["preparation"][0]) and "scored whole" in text
    assert "central 64-pixel crop" in arms["crop"]["text"]["preparation"][0]
    assert "all of it stayed in view" in " ".join(arms["tuned"]["text"]["training"])


@pytest.mark.slow
def test_predict_frames_new_images_as_the_run_did(lesions):
    root, _ = lesions
    found = aurocs(cvrunner.predict(root / "run", root / "t.csv", allow_seen=True, quiet=True).patients)
    assert min(found["whole"], found["tuned"]) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("arm", ["whole", "tuned"])
def test_a_map_of_a_padded_image_peaks_on_the_lesion(lesions, tmp_path, arm):
    root, centres = lesions
    for patient in {x: patient for patient, (x, _) in centres.items()}.values():
        explain(root / "run", ExplainOptions(patient, arm=arm), tmp_path, Transcript())
        table = pd.read_csv(next((tmp_path / patient).rglob("*.csv")))
        side = table["x"][1] - table["x"][0]
        assert [table["x"].min(), table["x"].max() + side, table["y"].min(), table["y"].max() + side] == [
            -20,
            140,
            0,
            160,
        ]
        peak = table.loc[table["evidence"].idxmax(), ["x", "y"]].to_numpy()
        assert (np.abs(peak + side / 2 - centres[patient]) <= side / 2 + 10).all()
