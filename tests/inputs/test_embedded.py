import shutil

from PIL import Image

from cvrunner.inputs.images import dataset as embedding
from tests.studies import patients_csv, run_tiny


def test_runs_that_share_a_cache_embed_once(cohort, tmp_path):
    first, second = (run_tiny(cohort, tmp_path / name, frozen=True, cache=tmp_path / "cache") for name in "ab")
    assert (len(first.worked("embedding")), second.worked("embedding")) == (1, [])
    assert patients_csv(tmp_path / "a") == patients_csv(tmp_path / "b")


def test_a_new_image_is_the_only_one_embedded_again(cohort, tmp_path, monkeypatch):
    embedded, embed = [], embedding.embed

    def watched(backbone, precision, rows, *inputs):
        embedded.append(len(rows))
        return embed(backbone, precision, rows, *inputs)

    monkeypatch.setattr(embedding, "embed", watched)
    monkeypatch.setattr("cvrunner.inputs.images.embedded.IMAGES_PER_TASK", 20)
    data, shared = shutil.copytree(cohort, tmp_path / "data"), {"frozen": True, "cache": tmp_path / "cache"}
    run_tiny(data, tmp_path / "before", **shared)
    # It sorts first, and so moves every other image by one row.
    Image.effect_noise((60, 40), 50).save(data / "SOB_B_F-00-1-100-000.png")
    run_tiny(data, tmp_path / "after", **shared)
    assert embedded == [20, 20, 20, 1]
    run_tiny(data, tmp_path / "uncached", frozen=True)
    assert patients_csv(tmp_path / "after") == patients_csv(tmp_path / "uncached")
