"""The manual's examples. Run as a program, this redraws their pictures."""

import doctest
import os
import re
import shlex
import shutil
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from fastreg import cli

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLES = [page for page in PAGES if ">>>" in page.read_text(encoding="utf-8")]


def run_examples(page):
    results = doctest.testfile(str(page), module_relative=False, encoding="utf-8")
    plt.close("all")
    return results


@pytest.mark.parametrize("page", EXAMPLES, ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_examples(page).failed == 0
    for command in re.findall(r"^\$ fastreg (.*)", page.read_text(encoding="utf-8"), re.MULTILINE):
        assert cli.main(shlex.split(command)) == 0, command


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    links = re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


if __name__ == "__main__":
    os.chdir(tempfile.mkdtemp())
    for example in EXAMPLES:
        run_examples(example)
    for picture in Path().glob("*.png"):
        shutil.copy(picture, ROOT / "docs" / "images")
