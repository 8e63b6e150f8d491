"""An exported model's ONNX graph gives in ONNX Runtime what `predict` gives on the same files."""

import numpy as np
import pandas as pd
import pytest
from onnxruntime import InferenceSession
from PIL import Image

import cvrunner
from cvrunner.commands.export import onnx_file
from tests.commands.test_export import BINARY, CLASSES, GRADES, labelled_table
from tests.outcomes import CONTINUOUS, SMALL, SURVIVAL, with_bags
from tests.studies import TINY
from tests.users_models import Deep

pytestmark = pytest.mark.slow


def predicted(table):
    names = [name for name in table if name.startswith("probability") or name in ("risk", "predicted")]
    return table[names].to_numpy(float)


@pytest.mark.parametrize(
    ("outcome", "learner"),
    [(BINARY, "clam"), (GRADES, "probe"), (CLASSES, "max_pool"), (SURVIVAL, "mil"), (CONTINUOUS, Deep())],
)
def test_a_bag_of_any_size_gets_the_models_prediction(outcome, learner, tmp_path):
    files, epochs = with_bags(labelled_table(), tmp_path), {} if learner == "probe" else {"epochs": 3}
    run = cvrunner.cross_validate(out=tmp_path / "run", learner=learner, **SMALL | outcome | files | epochs)
    own = {"models": [Deep()], "quiet": True}
    model = cvrunner.export(run, tmp_path / "m.cvrunner", onnx=True, **own)
    bag = np.random.default_rng(1).normal(0.5, 1, (1500, 8)).astype(np.float32)
    np.save(tmp_path / "bags/new.npy", bag)
    ours = cvrunner.predict(
        model, pd.DataFrame({"patient": ["new"], "image": "new"}), features=files["features"], **own
    )
    rows, patient = InferenceSession(tmp_path / "m.onnx").run(["row_predictions", "prediction"], {"bag": bag})
    np.testing.assert_allclose(rows, predicted(ours.images), rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(patient[None], predicted(ours.patients), rtol=1e-4, atol=1e-5)
    assert (
        str(tmp_path).encode() not in (content := (tmp_path / "m.onnx").read_bytes())
        and b"site-packages" not in content
    )


@pytest.mark.parametrize(("frozen", "method"), [(False, "mean"), (True, "platt")])
def test_a_patients_images_get_the_models_prediction(cohort, frozen, method, tmp_path):
    settings = TINY | {"frozen": frozen, "framing": "whole", "precision": "fp32"}  # as the graph is
    run = cvrunner.cross_validate(cohort, tmp_path / "run", quiet=True, **settings)
    model = cvrunner.export(run, tmp_path / "m.cvrunner", methods=method, onnx=True, quiet=True)
    (folder := tmp_path / "new/patient/40X").mkdir(parents=True)
    pictures = [Image.open(path).convert("RGB").resize((32, 32)) for path in sorted(cohort.glob("*.png"))[::16]]
    for number, picture in enumerate(pictures):
        picture.save(folder / f"{number}.png")
    ours = cvrunner.predict(model, tmp_path / "new", quiet=True)
    images = np.array(pictures, np.float32).transpose(0, 3, 1, 2)
    rows, patient = InferenceSession(tmp_path / "m.onnx").run(["row_predictions", "prediction"], {"images": images})
    np.testing.assert_allclose(rows, predicted(ours.images), atol=onnx_file.TOLERANCE)
    np.testing.assert_allclose(patient[None], predicted(ours.patients), atol=onnx_file.TOLERANCE)


def test_a_graph_that_disagrees_or_cannot_be_made_is_not_written(tmp_path, monkeypatch):
    arms = [{"name": name, "learner": name} for name in ("probe", "transmil")]
    settings = SMALL | BINARY | with_bags(labelled_table(), tmp_path) | {"arms": arms, "epochs": 1}
    run = cvrunner.cross_validate(out=tmp_path / "run", **settings)
    with pytest.raises(cvrunner.InputError, match="cannot write a TransMIL network"):
        cvrunner.export(run, tmp_path / "m.cvrunner", arms="transmil", onnx=True)
    monkeypatch.setitem(onnx_file.LINKS, onnx_file.Binary, lambda logits: (1.1 * logits).sigmoid())
    with pytest.raises(cvrunner.RunError, match="differs from the model"):
        cvrunner.export(run, tmp_path / "m.cvrunner", onnx=True)
    assert not (tmp_path / "m.onnx").exists()
