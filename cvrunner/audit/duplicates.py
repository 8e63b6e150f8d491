"""Finds images that two patients share, as they are or resized or compressed again."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from PIL import Image, ImageStat
from scipy.fft import dctn

from cvrunner.sources.decoding import pixel_hash
from cvrunner.sources.scaling import DecodingNotes

THUMBNAIL, FREQUENCIES = 32, 16
MIN_SIMILARITY, SURE_SIMILARITY = 0.95, 0.999
# Between those two, a copy lies at most this share as far from an image as its tenth nearest in a sample of the cohort.
MAX_DISTANCE_RATIO, NEAREST, SAMPLE = 0.1, 10, 2000
# Each round sorts the images by the signs of random projections, and compares each with its next few.
ROUNDS, BITS, NEIGHBOURS, CHUNK_ROWS = 24, 48, 4, 8192
# In grey levels. An image flatter than this, such as empty glass, is no sign of who it came from.
MIN_CONTRAST = 0.1
# Images are much alike in their coarse structure, so finer structure counts for more.
WEIGHTS = np.hypot(*np.mgrid[:FREQUENCIES, :FREQUENCIES])


@dataclass(frozen=True)
class ImageSummary:
    """What the audit keeps of a decoded image."""

    pixel_hash: str
    size: tuple[int, int]
    signature: np.ndarray  # of length 1, or all 0 for a flat image
    notes: DecodingNotes = field(default_factory=DecodingNotes)
    colour: tuple[float, ...] = (0, 0, 0)  # the means of red, green and blue
    contrast: float = 0  # the standard deviation of the values, as the mean over those three

    @property
    def is_blank(self) -> bool:
        return not self.signature.any()

    @classmethod
    def of(cls, picture: Image.Image) -> "ImageSummary":
        grey = np.asarray(picture.convert("L").convert("F").resize((THUMBNAIL,) * 2, Image.Resampling.BILINEAR))
        signature = (dctn(grey, norm="ortho")[:FREQUENCIES, :FREQUENCIES] * WEIGHTS).ravel()
        scale = np.linalg.norm(signature) if grey.std() > MIN_CONTRAST else np.inf
        signature, values = (signature / scale).astype(np.float16), ImageStat.Stat(picture)
        colour, contrast = tuple(np.resize(values.mean, 3).tolist()), float(np.mean(values.stddev))
        return cls(pixel_hash(picture), picture.size, signature, DecodingNotes.of(picture), colour, contrast)


def duplicate_pairs(images: pd.DataFrame, summaries: list[ImageSummary]) -> pd.DataFrame:
    """Returns the pairs of images that two patients share.

    The columns are kind (identical, blank or near), image, patient, other_image, other_patient and similarity.
    """
    patient, content = pd.factorize(images["patient"])[0], pd.factorize(images["pixel_hash"])[0]
    signatures = np.array([summary.signature for summary in summaries], np.float32)
    first = np.unique(content, return_index=True)[1][content]
    copies = np.flatnonzero(patient != patient[first])
    # The first patient's further copies are paired with the first copy that another patient has.
    elsewhere = pd.Series(copies).groupby(content[copies]).first()
    further = np.flatnonzero((patient == patient[first]) & np.isin(content, elsewhere.index))
    further = further[further != first[further]]
    identical = np.column_stack([[*first[copies], *further], [*copies, *elsewhere[content[further]]]]).astype(int)
    # One image stands for each patient's copies of it.
    distinct = np.unique(np.column_stack([content, patient]), axis=0, return_index=True)[1]
    near = distinct[_standing_out(_similar_pairs(signatures[distinct]), signatures[distinct])]
    near = near[(patient[near[:, 0]] != patient[near[:, 1]]) & (content[near[:, 0]] != content[near[:, 1]])]
    one, other = np.concatenate([identical, np.sort(near, axis=1)]).T
    same = content[one] == content[other]
    names, patients = images["image"].to_numpy(), images["patient"].to_numpy()
    return pd.DataFrame(
        {
            "kind": np.where(same, np.where(signatures[one].any(axis=1), "identical", "blank"), "near"),
            **{"image": names[one], "patient": patients[one]},
            **{"other_image": names[other], "other_patient": patients[other]},
            "similarity": np.where(same, 1, np.einsum("ij,ij->i", signatures[one], signatures[other]).clip(max=1)),
        }
    )


def _similar_pairs(signatures: np.ndarray) -> np.ndarray:
    """Returns the (pairs, 2) rows of similar signatures, by locality-sensitive hashing.

    The work grows as n log n, however many images look alike.
    """
    random, pairs = np.random.default_rng(0), [np.empty((0, 2), int)]
    # Centred, so that the signs tell images apart even in a cohort where all look alike.
    centred = signatures - signatures.mean(axis=0)
    for _ in range(ROUNDS):
        signs = centred @ random.standard_normal((signatures.shape[1], BITS), np.float32) > 0
        order = np.argsort(signs @ (1 << np.arange(BITS)), kind="stable")
        for start in range(0, len(order), CHUNK_ROWS):
            rows = order[start : start + CHUNK_ROWS + NEIGHBOURS]
            block = signatures[rows]
            for step in range(1, NEIGHBOURS + 1):
                close = np.flatnonzero(np.einsum("ij,ij->i", block[:-step], block[step:]) >= MIN_SIMILARITY)
                pairs.append(np.column_stack([rows[close], rows[close + step]]))
    return np.unique(np.sort(np.concatenate(pairs), axis=1), axis=0)


def _standing_out(pairs: np.ndarray, signatures: np.ndarray) -> np.ndarray:
    """Returns the pairs that are far more alike than their neighbours. All fundi, for one, share a bright disc."""
    if len(signatures) <= 2 * NEAREST or not len(pairs):
        return pairs
    sample = signatures[np.random.default_rng(0).permutation(len(signatures))[:SAMPLE]]
    rows, usual = np.unique(pairs), np.zeros(len(signatures))
    for chunk in np.array_split(rows, -(-len(rows) // CHUNK_ROWS)):
        usual[chunk] = 1 - np.partition(signatures[chunk] @ sample.T, -NEAREST)[:, -NEAREST]
    chunks = np.array_split(pairs, -(-len(pairs) // CHUNK_ROWS))
    similarity = np.concatenate([signatures[chunk].prod(axis=1).sum(axis=1) for chunk in chunks])
    return pairs[(similarity >= SURE_SIMILARITY) | (1 - similarity <= MAX_DISTANCE_RATIO * usual[pairs].min(axis=1))]
