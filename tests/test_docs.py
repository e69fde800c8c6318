"""Every snippet of the manual runs, and its tables are those of the code."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if BLOCK.search(page.read_text())
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "snippets.py"
    script.write_text("\n".join(BLOCK.findall(page.read_text())))
    assert "co" in runpy.run_path(str(script), run_name="__main__")
    plt.close("all")


def test_generated_tables_are_current():
    for path, text in runpy.run_path(str(ROOT / "docs" / "tables.py"))["pages"]():
        assert path.read_text() == text, "run python docs/tables.py"
