"""Finds what cvrunner wrote into a folder before it kept a ledger there. Each file must show it by its content."""

import base64
import re
from collections.abc import Iterator
from pathlib import Path

from cvrunner.core.fingerprint import file_fingerprint
from cvrunner.core.formats import as_csv, from_json, from_parquet
from cvrunner.core.store import ANY_CONTENT, Entry

# These are each table's first columns. They never change, because a later table is listed in the ledger.
METRICS = "backbone,method,metric,estimate,low,high,note"
PATIENTS = "repeat,fold,patient,group,label,backbone,method,probability"
IMAGE_METRICS = "backbone,magnification,images,accuracy"
DUPLICATES = "kind,image,patient,other_image,other_patient,similarity"
REPORT_TABLES = {
    "patients": PATIENTS,
    "metrics": METRICS,
    "comparisons": "backbone,method,reference_backbone,reference_method,metric,difference",
    "decision_changes": "patient,backbone,method,share_wrong",
    "calibration": "repeat,fold,backbone,temperature,rank",
    "image_metrics": IMAGE_METRICS,
    "members": "repeat,fold,backbone,member,auroc",
    "magnification_weights": "repeat,fold,backbone,magnification,weight",
    "trials": "repeat,fold,backbone,trial",
    "validation/patients": PATIENTS,
    "validation/metrics": METRICS,
    "validation/image_metrics": IMAGE_METRICS,
}
PREDICTED = re.compile(rb"patient,group,(label,)?backbone,method,probability,decision,spread(,seen)?\n")
PREDICTED_IMAGES = re.compile(rb"image,patient,magnification,probability(,attention)?(,attention_anchored)?\n")
HEADER_BYTES = 256
TENSORBOARD_RUNS = re.compile(r"metrics|.+-repeat-\d+-member-\d+\.\d+")


def unlisted_files(root: Path) -> Iterator[Entry]:
    """Yields a ledger entry for each such file under `root`."""
    is_run = _has_record(root) or _is_empty_file(root / "scratch/lock")
    files = [*_audit_files(root), *_prediction_files(root), *(_run_files(root) if is_run else [])]
    if _report_page(root):
        files += _report_files(root)
    yield from ((path.relative_to(root).as_posix(), file_fingerprint(path)) for path in files)
    if is_run and b"cvrunner" in _content(root / "mlflow.db"):
        yield "mlflow.db", ANY_CONTENT


def _has_record(folder: Path) -> bool:
    record = from_json(_content(folder / "run.json"))
    return isinstance(record, dict) and {"format_version", "identity", "folds"} <= set(record)


def _is_empty_file(path: Path) -> bool:
    return path.is_file() and not path.stat().st_size


def _run_files(folder: Path) -> Iterator[Path]:
    yield from _table_files(folder, "splits", "repeat,fold,inner,patient,group,label,role")
    yield from _table_files(folder, "duplicates", DUPLICATES)
    images = from_parquet(_content(folder / "images.parquet"))
    if images is not None and {"image", "patient", "group", "label", "pixel_hash"} <= set(images):
        yield folder / "images.parquet"
    yield from _report_files(folder / "report")
    if _has_record(folder):
        yield folder / "run.json"
        for path in folder.glob("examples/[01]-*.jpg"):
            if re.fullmatch(r"[01]-\d+", path.stem) and _starts_with(path, b"\xff\xd8"):
                yield path
    for path in folder.glob("tensorboard/*/events.out.tfevents.*"):
        if TENSORBOARD_RUNS.fullmatch(path.parent.name):
            yield path
    for earlier in filter(_has_record, folder.glob("earlier/*")):
        yield from _run_files(earlier)


def _report_page(folder: Path) -> bytes:
    content = _content(folder / "report.html")
    return content if b"<footer>Written by cvrunner," in content else b""


def _report_files(folder: Path) -> Iterator[Path]:
    for name, columns in REPORT_TABLES.items():
        yield from _table_files(folder, name, columns)
    for path in folder.glob("latex/*.tex"):
        if re.match(rb"% .*\n% Needs \\usepackage\{booktabs\}\.\n", path.read_bytes()):
            yield path
    if page := _report_page(folder):
        yield folder / "report.html"
        for path in folder.glob("figures/*.png"):
            if b'base64,%s"' % base64.b64encode(path.read_bytes()) in page:
                yield from _figure_files(path)


def _figure_files(png: Path) -> Iterator[Path]:
    yield from (path for path in (png, png.with_suffix(".pdf")) if b"Matplotlib" in _content(path))


def _audit_files(folder: Path) -> Iterator[Path]:
    if findings := _table_files(folder, "audit", "check,found,text"):
        yield from (*findings, *_table_files(folder, "duplicates", DUPLICATES))
        if scores := _table_files(folder, "split_scores", "split_by,repeat,image_auroc,patient_auroc"):
            yield from (*scores, *_figure_files(folder / "leak.png"))


def _prediction_files(folder: Path) -> Iterator[Path]:
    for images in folder.glob("*-images.csv"):
        stem = images.name.removesuffix("-images.csv")
        patients, metrics = folder / f"{stem}.csv", folder / f"{stem}-metrics.csv"
        header = PREDICTED.match(_content(patients, HEADER_BYTES))
        if header and PREDICTED_IMAGES.match(_content(images, HEADER_BYTES)):
            yield from (patients, images)
            if header[1] and _starts_with(metrics, f"{METRICS}\n".encode()):
                yield metrics


def _table_files(folder: Path, name: str, columns: str) -> list[Path]:
    """Returns the CSV and its Parquet copy. A CSV that differs from its copy was edited, and is the user's."""
    csv, parquet = folder / f"{name}.csv", folder / f"{name}.parquet"
    copy = from_parquet(_content(parquet))
    if copy is None or not ",".join(map(str, copy)).startswith(columns):
        return [csv] if _starts_with(csv, columns.encode()) else []
    return [parquet, csv] if _content(csv) == as_csv(copy) else [parquet]


def _content(path: Path, max_bytes: int = -1) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(max_bytes)


def _starts_with(path: Path, start: bytes) -> bool:
    return _content(path, len(start)) == start
