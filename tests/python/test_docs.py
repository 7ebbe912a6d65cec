"""The docs' Python, C and console examples run as written, and their links and names exist."""

import os
import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]

# Times, dates, and sizes that hold a host's name.
VARYING = re.compile(
    r" *(\b[\d.]+ (ms|s)\b|\d{4}-\d\d-\d\d \d\d:\d\d|\b7\d\.\d+ KiB|\b(\d\d|1\d\d) KiB"
    r"|--cache /[^`\n]+(?=`))"
)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def each_of(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def pages_with(language):
    return each_of([page for page in PAGES if blocks(page, language)])


@pytest.fixture
def run(executable, tmp_path):
    path = f"{executable.parent}:{os.environ['PATH']}"
    env = {**os.environ, "PLANKEY_CACHE": str(tmp_path / "cache"), "PATH": path}

    def start(*command, check=True):
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(command, cwd=tmp_path, env=env, **output)
        assert done.returncode == 0 or not check, done.stdout
        return done.stdout

    return start


@pages_with("python")
def test_python(run, tmp_path, page):
    (tmp_path / "example.py").write_text("\n".join(blocks(page, "python")))
    run(sys.executable, "example.py")


@pages_with("c")
def test_c(run, executable, tmp_path, page):
    run("bash", "-c", blocks(page, "console")[0].splitlines()[0].removeprefix("$ "))  # its input
    build = executable.parent
    flags = ["-std=c11", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/include", f"-Wl,-rpath,{build}"]
    for block in blocks(page, "c"):
        (tmp_path / "example.c").write_text(block)
        run("cc", *flags, "example.c", f"-L{build}", "-lplankey", "-o", "example")
        assert run("./example")


@pages_with("console")
def test_console(run, samples, tmp_path, page):
    shutil.copytree(samples, tmp_path, dirs_exist_ok=True)
    for example in re.split(r"^\$ ", "".join(blocks(page, "console")), flags=re.MULTILINE)[1:]:
        command, _, expected = example.partition("\n")
        lines = VARYING.sub(" #", expected).splitlines(keepends=True)
        pattern = "".join("(.*\n)+" if line == "...\n" else re.escape(line) for line in lines)
        output = run("bash", "-c", command, check=False)
        assert re.fullmatch(pattern, VARYING.sub(" #", output)), f"$ {command}\n{output}"


def anchors(page):
    """A title that comes again gets a number, as on GitHub."""
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    plain = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
    return {*plain, *(f"{name}-{n}" for name in plain for n in range(1, plain.count(name)))}


@each_of(PAGES)
def test_links(page):
    prose = re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


@each_of(PAGES)
def test_names(page):
    """The names of C and of the Python package, in the text as in the examples."""
    sources = [*ROOT.glob("include/plankey/*"), *ROOT.glob("src/cmake/*"), ROOT / "CMakeLists.txt"]
    known = "".join(path.read_text() for path in [*sources, ROOT / "docs/plankey.1"])
    for name in re.findall(r"\b(?:plankey|PLANKEY)_[^\W_]\w*", page.read_text()):
        assert re.search(rf"\b{name}\b", known), name
    for name in re.findall(r"`@?(plankey(?:\.\w+)+)", page.read_text()):
        if not name.endswith((".h", ".hpp", ".notes")):  # headers, and a field of a plan
            assert pkgutil.resolve_name(name), name
