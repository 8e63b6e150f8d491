"""Synthetic feature bags, in the layouts of the tools that write them."""

import h5py
import numpy as np
import pandas as pd
import torch

from cvrunner.inputs.bags.store import BagStore, write_bags
from cvrunner.inputs.workspace import seed_by_size
from cvrunner.sources.bag_manifest import BagManifest

SIDE = 256


def grid(instances):
    """The top left of each tile, ten to a row."""
    return SIDE * np.column_stack(np.divmod(np.arange(instances), 10)[::-1]) + 512


def write_h5(path, attributes=(), of_coords=(), **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.attrs.update(attributes)
        for name, array in arrays.items():
            file[name] = array
        if of_coords:
            file["coords"].attrs.update(of_coords)
    return path


def as_clam(folder, slide, bag):
    (folder / "pt_files").mkdir(parents=True, exist_ok=True)
    torch.save(torch.from_numpy(bag.astype(np.float32)), folder / f"pt_files/{slide}.pt")
    return write_h5(folder / f"h5_files/{slide}.h5", features=bag.astype(np.float32), coords=grid(len(bag)))


def as_trident(folder, slide, bag):
    said = {"patch_size": SIDE // 2, "patch_size_level0": SIDE}
    return write_h5(folder / f"{slide}.h5", of_coords=said, features=bag.astype(np.float32), coords=grid(len(bag)))


def write_trident(folder, slide, bag, encoder="uni_v1", **changes):
    """Writes a bag with the attributes by which TRIDENT says how it was made."""
    said = {"patch_size": SIDE, "patch_size_level0": SIDE, "target_magnification": 20} | changes
    path = write_h5(folder / f"{slide}.h5", of_coords=said, features=bag.astype(np.float32), coords=grid(len(bag)))
    with h5py.File(path, "r+") as file:
        file["features"].attrs["encoder"] = encoder
    return path


def as_stamp(folder, slide, bag):
    """At half a µm a pixel."""
    said = {"extractor": "synthetic", "unit": "um", "tile_size_um": SIDE / 2}
    return write_h5(folder / f"{slide}.h5", said, feats=bag.astype(np.float16), coords=grid(len(bag)) / 2)


def as_slideflow(folder, slide, bag):
    folder.mkdir(parents=True, exist_ok=True)
    torch.save(torch.from_numpy(bag.astype(np.float32)), folder / f"{slide}.pt")
    np.savez(folder / f"{slide}.index.npz", grid(len(bag)) + SIDE // 2)
    return folder / f"{slide}.pt"


def as_npy(folder, slide, bag):
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / f"{slide}.npy", bag)
    return folder / f"{slide}.npy"


def planted_bags(labels, width=16, sizes=(50, 101), share=0.02, seed=0):
    """In a bag of class k > 0, the first `share` of the instances stand out in feature k. Each bag has its own tint."""
    random, bags = np.random.default_rng(seed), []
    for label in labels:
        bag = random.normal(size=(random.integers(*sizes), width)) + 0.3 * random.normal(size=width)
        bag[: round(share * len(bag)), label] += 7 * (label > 0)
        bags.append(bag.astype(np.float16))
    return bags


def write_cohort(root, labels, bags, write=as_trident, slides_each=1, folder="uni"):
    """CLAM's table, and a folder of features. Returns the config keys that read them."""
    rows = np.arange(len(bags))
    table = pd.DataFrame({"case_id": rows // slides_each, "slide_id": rows, "label": labels})
    table = table.assign(case_id=table["case_id"].map("p{:02}".format), slide_id=rows.astype(str) + ".a1.svs")
    for row, bag in enumerate(bags):
        write(root / folder, f"{row}.a1", bag)
    table.to_csv(root / "slides.csv", index=False)
    return {"data": root / "slides.csv", "image_column": "slide_id", "patient_column": "case_id"}


def run_bags(out, design="cv", report=False, **settings):
    """In this process, with the learner's own defaults. Returns the transcript. A report takes longer than the fits."""
    from tests.studies import TINY, Transcript, load_config, run_study, study_in_folder

    small = {key: TINY[key] for key in ("folds", "repeats", "inner_folds", "methods", "executor", "figures")}
    config = load_config(out=out, **small | {"refits": False, "report": report} | settings)
    run_study(study_in_folder(design, config), progress := Transcript())
    return progress


def store_of(folder, bags):
    survey = BagManifest.of([as_npy(folder, row, bag) for row, bag in enumerate(bags)])
    with (folder / "store").open("wb") as file:
        return BagStore(folder / "store", write_bags(file, survey, seed_by_size))
