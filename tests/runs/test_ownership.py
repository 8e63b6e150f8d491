"""Folders that earlier releases wrote, before there was a ledger, are recognised by their content."""

from pathlib import Path

import pytest

from cvrunner.runs.ownership import output_store, run_store

PINNED = Path(__file__).parents[1] / "stored/e2a1a12"


@pytest.mark.parametrize("name", ["audit", "compared", "dry-run", "predicted", "frozen", "tuned", "searched"])
def test_every_file_that_it_wrote_counts_as_cvrunners_own(name):
    store = (output_store if name in ("audit", "compared", "predicted") else run_store)(PINNED / name)
    assert store.owned(store.names()) == store.names() != []
