import pandas as pd
import pytest

from cvrunner.cohort.labelling import RunLabels
from cvrunner.core.errors import InputError
from cvrunner.targets.binary import Binary

OWN_WORDS = RunLabels.of(["cyst", "normal", "tumour"], ["tumour"], Binary(("cyst or normal", "tumour")))
BREAKHIS = RunLabels.of([], [], Binary(("benign", "malignant")))
TURNED = RunLabels.of([], ["benign"], Binary(("malignant", "benign")))


@pytest.mark.parametrize(
    ("run", "words", "positive", "labels", "of"),
    [
        (OWN_WORDS, "normal tumour cyst", [], [0, 1, 0], "tumour"),
        (OWN_WORDS, "normal normal", [], [0, 0], "tumour"),
        (OWN_WORDS, "normal tumour cyst", ["Normal", "cyst"], [1, 0, 1], "cyst or normal"),
        (OWN_WORDS, "healthy cancer", ["cancer"], [0, 1], "tumour"),
        (BREAKHIS, "0 1 no malignant", [], [0, 1, 0, 1], "malignant"),
        (BREAKHIS, "benign malignant", ["benign"], [1, 0], "benign"),
        (TURNED, "benign malignant", [], [1, 0], "benign"),
        (TURNED, "benign malignant", ["malignant"], [0, 1], "malignant"),
    ],
)
def test_new_labels_mean_what_the_runs_did(run, words, positive, labels, of):
    read, target = run.read(pd.Series(words.split()), positive)
    assert (read.tolist(), target.positive) == (labels, of)


@pytest.mark.parametrize(
    ("run", "words", "positive", "message"),
    [
        (OWN_WORDS, "normal tumor tumour", [], "never saw the labels 'tumor'"),
        (OWN_WORDS, "normal tumor tumour", ["tumour"], "never saw the labels 'tumor'"),
        (OWN_WORDS, "healthy cancer unclear", ["cancer"], "never saw the labels 'healthy', 'unclear'"),
        (OWN_WORDS, "normal tumour cyst", ["cyst"], "neither of the run's classes"),
        (OWN_WORDS, "normal tumour", ["normal", "tumour"], "neither of the run's classes"),
        (BREAKHIS, "0 1", ["0"], "neither of the run's classes"),
    ],
)
def test_a_label_whose_class_is_unknown_is_refused(run, words, positive, message):
    with pytest.raises(InputError, match=message):
        run.read(pd.Series(words.split()), positive)
