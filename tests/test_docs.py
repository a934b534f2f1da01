"""Run the examples of each documentation page in order, in one empty directory, and check its links."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path
from unittest import mock

import gymnasium as gym
import pytest
from agents.scripted_window import create_key_taps, script_window_fixture  # noqa: F401

from irl_agents.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK_PATTERN = re.compile(
    r'^```(python|sh|csv|text(?= title))(?: title="(.*?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL
)
DATA_FILES_BY_TITLE = {
    "needs bus.csv": {"rust_bus/groups1-4.csv": "bus.csv"},
    "needs the mouse data": {f"mouse_maze/{name}": name for name in ("trajectories.csv", "transitions.csv")},
}


def list_examples():
    """Yield each page's self-contained code blocks, and then its blocks for each real data set."""
    for page in PAGES:
        blocks = CODE_BLOCK_PATTERN.findall(page.read_text(encoding="utf-8"))
        if standalone_blocks := [block for block in blocks if block[1] not in DATA_FILES_BY_TITLE]:
            yield pytest.param(standalone_blocks, id=page.name)
        for title in DATA_FILES_BY_TITLE:
            if data_blocks := [block for block in blocks if block[1] == title]:
                yield pytest.param(data_blocks, id=f"{page.name}, {title}")


@pytest.mark.parametrize("blocks", list(list_examples()))
def test_documentation_examples_run_without_error(blocks, tmp_path, monkeypatch, script_window, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    namespace = {"__name__": "__main__"}
    with mock.patch.dict(os.environ), mock.patch.dict(gym.registry):
        for language, title, text in blocks:
            for source, name in DATA_FILES_BY_TITLE.get(title, {}).items():
                shutil.copyfile(request.getfixturevalue("real_data") / source, name)
            if language == "csv" or title.endswith((".py", ".txt")):
                Path(title).write_text(text, encoding="utf-8")
            elif language == "python":
                exec(text, namespace)
            else:
                for program, *arguments in map(shlex.split, text.splitlines()):
                    assert program == "irl"
                    # Keyboard input for the commands that open a window.
                    script_window(*[create_key_taps("RIGHT " * 20 + "RETURN")] * 3)
                    with pytest.raises(SystemExit, match=r"^0$"):
                        main(arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    links = re.findall(r'(?:\]\(|src=")(?!https?:)([^)"#]*)#?([^)"]*)', page.read_text(encoding="utf-8"))
    for name, anchor in links:
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]
