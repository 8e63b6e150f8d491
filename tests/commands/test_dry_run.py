from tests.studies import invoke, read_table


def test_a_dry_run_writes_the_splits_and_trains_nothing(cohort, tmp_path, monkeypatch):
    monkeypatch.setenv("CVRUNNER_DATA", str(cohort))
    monkeypatch.chdir(tmp_path)
    small = ["--backbone", "test_resnet.r160_in1k", "--image-size", 32, "--executor", "inline"]
    result = invoke("fixed-split", "--dry-run", *small)
    assert "15 patients (6 benign, 9 malignant)" in result.output
    assert "1 fit of test_resnet" in result.output
    assert all(f"\n{cost}: " in result.output for cost in ("Time", "Memory", "Disk"))
    written = read_table(tmp_path / "results/fixed-split/splits.csv")
    assert list(written) == ["repeat", "fold", "inner", "patient", "group", "label", "role"]
    assert not (tmp_path / "results/fixed-split/fits").exists()
