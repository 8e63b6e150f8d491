"""A small synthetic cohort under BreakHis file names, for the demo. It is not tissue."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

MARKER = "SYNTHETIC.txt"
MAGNIFICATIONS = (40, 100, 200, 400)


def write_synthetic_cohort(
    root: Path, patients: int = 40, images_each: int = 2, size: tuple[int, int] = (176, 116), seed: int = 0
) -> None:
    """Draws dark dots on pink, denser in malignant patients. The classes overlap, and each patient has a tint."""
    root.mkdir(parents=True, exist_ok=True)
    (root / MARKER).write_text("Synthetic images, drawn by cvrunner. They show no patient.\n")
    random = np.random.default_rng(seed)
    for patient in range(patients):
        malignant = patient % 5 >= 2
        density = random.normal(0.8 * malignant, 0.3)
        tint = random.normal((232, 190, 215), 8)
        for zoom in MAGNIFICATIONS:
            for sequence in range(1, images_each + 1):
                picture = _draw(random, size, zoom, density + random.normal(0, 0.25), tint)
                picture.save(root / f"SOB_{'M_DC' if malignant else 'B_F'}-00-{patient + 1}-{zoom}-{sequence:03}.png")


def _draw(
    random: np.random.Generator, size: tuple[int, int], zoom: int, density: float, tint: np.ndarray
) -> Image.Image:
    picture = Image.fromarray(random.normal(tint, 9, (size[1], size[0], 3)).clip(0, 255).astype(np.uint8))
    radius = size[1] / 60 * (zoom / 40) ** 0.4
    dots = random.poisson(0.03 * np.exp(density) * size[0] * size[1] / radius**2)
    pen = ImageDraw.Draw(picture)
    places = random.uniform((0, 0, 0.7), (*size, 1.3), (dots, 3)).tolist()
    colours = random.normal((110, 60, 150), 12, (dots, 3)).astype(int).tolist()
    for (x, y, scale), colour in zip(places, colours, strict=True):
        pen.circle((x, y), radius * scale, fill=tuple(colour))
    return picture.filter(ImageFilter.GaussianBlur(0.6))
