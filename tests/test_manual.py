"""The manual's examples: `console` and `python` blocks run in order, and so does a `cpp` block."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from roosig.cli.commands import commands

REPOSITORY = Path(__file__).parent.parent
PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
# Outside single quotes, these characters need a shell.
SHELL = re.compile(r"[$|&;<>*?]")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run(command):
    """A plain roosig command runs in this process, which saves starting ROOT each time."""
    if command.startswith("roosig ") and not SHELL.search(re.sub("'.*?'", "", command)):
        return commands.main(shlex.split(command)[1:], prog_name="roosig", standalone_mode=False)
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def words(text):
    """The text without its numbers, whose last digits depend on the machine."""
    return re.sub(r"[-+]?\d[\d,.]*(e[-+]\d+)?", "#", text).split()


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "(?:console|python|cpp)")], ids=lambda page: page.stem)
def test_examples(page, tmp_path):
    shutil.copytree(REPOSITORY / "data", tmp_path / "data")
    for block in blocks(page, "console"):
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
            printed = run(command)
            assert not shown or words(printed) == words(shown)
    if script := "\n".join(blocks(page, "python")):
        (tmp_path / "script.py").write_text(script)
        run("python script.py")
    for macro in blocks(page, "cpp"):
        (tmp_path / "mine.C").write_text(macro)
        assert "sigma local" in run(macro.splitlines()[0].removeprefix("// "))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / path).exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / path).read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(",", "").replace(" ", "-") for heading in headings]


def test_mixture_studies(tmp_path):
    printed = run(f"python '{REPOSITORY}/examples/mixture_studies.py' studies.png 2000")
    one, both = (
        float(re.search(rf"Two-sided.*{label}: \S+ = (\S+)", printed)[1]) for label in ("one component", "the mixture")
    )
    assert one / both == pytest.approx(0.45, rel=0.25)
    assert (tmp_path / "studies.png").exists()


def test_the_picture_of_the_figures(tmp_path):
    run(f"python '{REPOSITORY}/examples/figures.py' figures.png")
    assert (tmp_path / "figures.png").stat().st_size > 100_000


@pytest.mark.parametrize(("name", "verb"), [("demo", "scan --scan m=125"), ("rare", "limit --method asymptotic")])
def test_a_workspace_is_what_its_script_makes(tmp_path, name, verb):
    shutil.copy(REPOSITORY / "data" / f"make_{name}.py", tmp_path)
    run(f"python make_{name}.py")
    made, shipped = (run(f"roosig {verb} '{folder}/{name}.root'") for folder in (tmp_path, REPOSITORY / "data"))
    assert made == shipped
