"""The Python, C and console examples in the docs run as written, and the links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

# Times, dates, and sizes that hold a host's name.
VARYING = re.compile(
    r" *(\b[\d.]+ (ms|s)\b|\d{4}-\d\d-\d\d \d\d:\d\d|\b7\d\.\d+ KiB|\b(\d\d|1\d\d) KiB)"
)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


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
    script = "\n".join(blocks(page, "python"))
    if page.name == "torchrec.md":  # the README's fragment goes on from this page's example
        script += "import torch.distributed as dist\n"
        script += "dist.init_process_group('gloo', store=dist.HashStore(), rank=0, world_size=1)\n"
        script += "process_group = dist.group.WORLD\n" + blocks(PAGES[0], "py")[0]
    (tmp_path / "example.py").write_text(script)
    run(sys.executable, "example.py")


def compile_and_run(run, executable, source):
    build = executable.parent
    flags = ["-std=c11", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/include", f"-Wl,-rpath,{build}"]
    run("cc", *flags, source, f"-L{build}", "-lplankey", "-o", "example")
    return run("./example")


@pages_with("c")
def test_c(run, executable, tmp_path, page):
    if page.name == "c.md":  # its command writes a program's input
        run("bash", "-c", blocks(page, "console")[0].removeprefix("$ "))
    for block in blocks(page, "c"):
        (tmp_path / "example.c").write_text(block)
        assert compile_and_run(run, executable, "example.c")


def test_the_readmes_c_fragment(run, executable, tmp_path):
    """It takes the place of the calls in the C guide's program."""
    program = blocks(ROOT / "docs/c.md", "c")[0]
    start, end = program.index("    plankey_status status ="), program.index("    if (status != ")
    fragment = blocks(PAGES[0], "cpp")[0].replace("describe(inputs, ", "describe(")
    middle = f"void *inputs = NULL;\n{fragment}int status = !plan;\n"
    (tmp_path / "example.c").write_text(program[:start] + middle + program[end:])
    assert compile_and_run(run, executable, "example.c") == "users is table_wise\n"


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
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
