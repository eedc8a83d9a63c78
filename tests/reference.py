"""Other people's reference data. Tests that need it skip where the folder is absent."""

import json
from pathlib import Path

import pytest

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
NO_DATA = "the reference data folder is absent"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason=NO_DATA)


def read_json(name):
    """The file's content, or an empty dict where it is absent, so that tests can still be collected."""
    path = DATA / name
    return json.loads(path.read_text()) if path.exists() else {}
