"""The library's files call one another in one direction, as docs/architecture.md lays them out."""

import graphlib
import re
import subprocess

import pytest


@pytest.fixture(scope="module")
def calls(root, executable):
    """For each C file of the library and the command, the others whose symbols it uses."""
    homes, uses = {}, {}
    for path in executable.parent.glob("CMakeFiles/plankey_*.dir/src/**/*.c.o"):
        name = path.as_posix().rpartition(".dir/src/")[2].removesuffix(".o")
        if (root / "src" / name).exists():
            lines = subprocess.check_output(["nm", "-gP", path], text=True).splitlines()
            kinds = dict(line.split()[:2] for line in lines if line.startswith(("pk_", "plankey_")))
            homes |= {symbol: name for symbol, kind in kinds.items() if kind != "U"}
            uses[name] = kinds.keys()
    assert len(uses) > 100
    return {name: {homes[symbol] for symbol in used} - {name} for name, used in uses.items()}


def test_no_files_call_one_another_in_a_circle(calls):
    graphlib.TopologicalSorter(calls).prepare()


def test_a_folder_calls_only_those_above_it(root, calls):
    table = (root / "docs/architecture.md").read_text().partition("| Folder |")[2].split("\n\n")[0]
    order = re.findall(r"`(\w+)`", "".join(re.findall(r"^\|[^|]*", table, re.MULTILINE)))
    level = {name: order.index(name.partition("/")[0]) for name in calls}
    assert not [(a, b) for a, used in calls.items() for b in used if level[b] > level[a]]
