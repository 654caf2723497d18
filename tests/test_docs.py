"""The manual's examples run. Blocks fenced as ``sh`` or ``py`` need users' own files, and are not run."""

import re
import shlex
from pathlib import Path

import pytest
from matplotlib import pyplot

PAGES = sorted((Path(__file__).resolve().parents[1] / "docs").rglob("*.md"))
EXAMPLE = re.compile(r"^```(bash|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def examples(page):
    return EXAMPLE.findall(page.read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.stem)
def test_examples_run(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    names = {"__name__": "__example__"}
    for language, code in examples(page):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if words := shlex.split(line, comments=True):
                assert words[0] == "methylmark", f"a bash example holds only methylmark commands: {line}"
                cli(*(match for word in words[1:] for match in (sorted(Path().glob(word)) if "*" in word else [word])))
    pyplot.close("all")
