import pandas as pd
import pytest

from tests.cohort.tables import CLEAN, read_with, touch


@pytest.fixture
def read(tmp_path):
    """Saves a table beside the files of CLEAN, and reads it as a cohort."""
    touch(tmp_path, CLEAN["image"])

    def read(table, **settings):
        content = table.to_csv(index=False) if isinstance(table, pd.DataFrame) else table
        (tmp_path / "table.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_with(tmp_path / "table.csv", **settings)

    return read
