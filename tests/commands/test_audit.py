import numpy as np
from PIL import Image

from tests.studies import invoke, read_table


def test_the_command_shows_the_leak_of_a_split_by_image(tmp_path):
    random = np.random.default_rng(0)
    for patient, label in enumerate(random.permutation(40) % 2):
        look = random.integers(30, 226, (3, 3, 3)).repeat(12, 0).repeat(12, 1)
        (folder := tmp_path / f"data/{label}/{patient}").mkdir(parents=True)
        for image in range(5):
            Image.fromarray((look + random.integers(-9, 10, look.shape)).astype(np.uint8)).save(folder / f"{image}.png")
    small = ["--backbone", "resnet18", "--no-pretrained", "--image-size", 32, "--repeats", 1]
    result = invoke("audit", "--data", tmp_path / "data", "--out", tmp_path / "out", *small)
    scores = read_table(tmp_path / "out/split_scores.csv").set_index("split_by")["patient_auroc"]
    assert result.exit_code == 0
    assert scores["image"] > 0.95 > 0.75 > scores["patient"] == scores["group"]
    assert Image.open(tmp_path / "out/leak.png").width > 500
    assert not read_table(tmp_path / "out/audit.csv")["found"].any()
