"""What the process and Python tests share."""

import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import plankey

pytest_plugins = ["servers"]

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("TESTS_BUILD", ROOT / ".build/dev"))
SANITIZED = "TESTS_BUILD" in os.environ
if SANITIZED:
    sys.executable = str(BUILD / "python")


def pytest_collection_modifyitems(config, items):
    def applies(item):
        sanitizable = not (SANITIZED and item.get_closest_marker("unsanitized"))
        return sanitizable and all(mark.args[0] for mark in item.iter_markers("applies"))

    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """Keeps the tests away from the user's own cache and settings."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("PLANKEY_")]:
            patch.delenv(name)
        # For the programs that tests start. Of those, only Python needs the sanitizers loaded.
        patch.setenv("PYTHONPATH", str(Path(plankey.__file__).parent.parent))
        if SANITIZED:
            patch.delenv("LD_PRELOAD")
            patch.setenv(
                "ASAN_OPTIONS", "allocator_may_return_null=1:malloc_context_size=4:exitcode=99"
            )
            patch.setenv("UBSAN_OPTIONS", "exitcode=99")
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("xdg")))
        yield


@pytest.fixture(autouse=True)
def unpatched_torch():
    """Building a transformers model adds a method to every module, which later tests would see."""
    yield
    module = getattr(sys.modules.get("torch.nn"), "Module", None)
    if hasattr(module, "smart_apply"):
        del module.smart_apply


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def samples():
    return ROOT / "tests/samples"


@pytest.fixture(scope="session")
def executable():
    """The command that `make dev` builds, or the sanitized one."""
    return BUILD / "plankey"


@pytest.fixture
def cli(executable, tmp_path):
    """Runs the command on the cache `tmp_path / "cache"`, and asserts its exit status."""

    def run(*arguments, status=0, stdin=b"", env=None, text=True):
        done = subprocess.run(
            [executable, *map(str, arguments)],
            input=stdin.encode() if isinstance(stdin, str) else stdin,
            capture_output=True,
            env={**os.environ, "PLANKEY_CACHE": str(tmp_path / "cache"), **(env or {})},
            timeout=120,
        )
        done.stderr = done.stderr.decode()
        assert done.returncode == status, done.stderr
        if text:
            done.stdout = done.stdout.decode()
        return done

    return run


@pytest.fixture
def small():
    """A small context, as a dict to change."""
    return json.loads((ROOT / "tests/vectors/small.context.json").read_text())


@pytest.fixture
def small_plan():
    return json.loads((ROOT / "tests/vectors/small.plan.json").read_text())


@pytest.fixture
def save(tmp_path):
    """Writes a value to a new JSON file, and gives its path."""
    numbers = itertools.count()

    def write(value):
        path = tmp_path / f"{next(numbers)}.json"
        path.write_text(json.dumps(value))
        return path

    return write


@pytest.fixture
def general():
    """A general context, as a dict to change."""
    return json.loads((ROOT / "tests/vectors/general.context.json").read_text())


@pytest.fixture
def general_plan():
    return json.loads((ROOT / "tests/vectors/general.plan.json").read_text())
