"""The manual's `sh` and `python` examples run, its links resolve, and no package is left out."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest

from streetseg_jax.storage.models import PACKAGED
from tests.helpers import save, scene, streetseg
from tests.test_streams import write_video

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p)], ids=lambda page: page.name)
def test_examples_run(page, sfn_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "street.jpg", scene(0, 360, 480).image)
    for first, name in ((4000, "drive.mp4"), (5000, "other-drive.mp4")):
        write_video(name, [scene(first + i).image for i in range(30)])
    if page.name == "footage.md":  # with a small model in place of both packaged ones
        monkeypatch.setitem(PACKAGED, "bundled", sfn_run)
        monkeypatch.setitem(PACKAGED, "accurate", sfn_run)
    names = {"__name__": "__main__"}
    for language, code in examples(page):
        if language == "python":
            exec(code, names)
        for line in code.splitlines() if language == "sh" else []:
            program, *arguments = shlex.split(
                line.replace("--minutes 15", "--minutes 0.1"), comments=True
            )
            assert program == "streetseg" and streetseg(*arguments) == 0, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_every_package_goes_into_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = (ROOT / "streetseg_jax").rglob("__init__.py")
    assert {".".join(path.parent.relative_to(ROOT).parts) for path in found} < set(listed)
