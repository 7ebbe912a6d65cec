"""python -m plankey.torchrec."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

RUNNER = ("-m", "plankey.torchrec")

SHOW = """
import atexit, sys
print(sys.argv, sys.path, __name__, __file__, __package__, __spec__ and __spec__.name)
print("torch" in sys.modules)
atexit.register(lambda: print(sys.modules["__main__"].__dict__ is globals()))
if "raise" in sys.argv:
    raise KeyError("mine")
sys.exit(7)
"""


def python(directory, *arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=500)


@pytest.mark.parametrize(
    "command",
    [
        ["some dir/show.py", "--cache", "x", "-m", "--", "", "-h"],
        ["link.py", "--"],
        ["link.py", "raise"],
        ["-m", "package", "--wait", "x"],
        ["-m", "package.missing"],
        ["package"],
        ["missing.py"],
    ],
    ids=" ".join,
)
def test_a_program_runs_as_it_would_without_the_runner(command, tmp_path):
    for name in ("some dir/show.py", "package/__main__.py"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(SHOW)
    (tmp_path / "link.py").symlink_to("some dir/show.py")
    plain = python(tmp_path, *command)
    cached = python(tmp_path, *RUNNER, "--strict", "--wait", "5", *command)
    assert plain.returncode != 0
    assert (cached.returncode, cached.stdout) == (plain.returncode, plain.stdout)
    assert bool(cached.stderr) == bool(plain.stderr)


@pytest.mark.parametrize("given", ["--local-rank=1", "--local_rank=1"])
def test_the_argument_that_a_launcher_puts_first_reaches_the_script(given, tmp_path):
    (tmp_path / "show.py").write_text(SHOW)
    plain = python(tmp_path, "show.py", given, "x")
    assert python(tmp_path, *RUNNER, given, "--strict", "show.py", "x").stdout == plain.stdout != ""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "expected a script"),
        (["--wait", "-1", "a.py"], "wait: expected a number"),
        (["--cache", "nowhere://x", "a.py"], "nowhere"),
        (["--cash", "a.py"], "--cash"),
        (["--pin", "s3://bucket/plan.json", "a.py"], "expected a path, not a URL"),
    ],
)
def test_bad_arguments(arguments, message, tmp_path):
    done = python(tmp_path, *RUNNER, *arguments)
    assert done.returncode == 2
    assert message in done.stderr


SPAWNING = """
import gc, logging, multiprocessing, os
gc.disable()  # which speeds up the imports

def plan():
    logging.basicConfig(level=logging.INFO, format="%(name)s says %(message)s")
    from plankey.torchrec import CachedPlanner
    import torchrec_jobs
    torchrec_jobs.Job().uncached()
    os._exit(0)

if __name__ == "__main__":
    os.mkdir("outputs")
    os.chdir("outputs")
    child = multiprocessing.get_context("spawn").Process(target=plan)
    child.start()
    child.join()
"""


def test_a_spawned_process_is_cached_with_its_own_logging_and_in_another_directory(tmp_path):
    (tmp_path / "spawning.py").write_text(SPAWNING)
    (tmp_path / "torchrec_jobs.py").symlink_to(Path(__file__).with_name("torchrec_jobs.py"))
    done = python(tmp_path, *RUNNER, "--cache", "cache", "--pin", "plan.json", "spawning.py")
    assert done.stderr.count("plankey.torchrec says miss") == 1, done.stderr
    assert (tmp_path / "cache").is_dir() and (tmp_path / "plan.json").is_file()
    assert os.listdir(tmp_path / "outputs") == []


WORKERS = """
import dataclasses, multiprocessing, sys
from concurrent.futures import ProcessPoolExecutor

@dataclasses.dataclass
class Batch:
    size: int

def load(batch):
    return Batch(batch.size + 1)

if __name__ == "__main__":
    with ProcessPoolExecutor(1, multiprocessing.get_context(sys.argv[1])) as pool:
        print(pool.submit(load, Batch(1)).result(timeout=60) == Batch(2))
"""


@pytest.mark.parametrize("method", ["spawn", "forkserver", "fork"])
@pytest.mark.parametrize("program", [["workers.py"], ["-m", "workers"]])
def test_a_worker_can_return_a_class_of_the_script(method, program, tmp_path):
    (tmp_path / "workers.py").write_text(WORKERS)
    done = python(tmp_path, *RUNNER, *program, method)
    assert (done.returncode, done.stdout) == (0, "True\n"), done.stderr


def test_a_torchrec_that_cannot_be_cached_is_still_imported(tmp_path):
    (tmp_path / "torchrec.py").touch()
    (tmp_path / "train.py").write_text("import torchrec; print('trained')")
    done = python(tmp_path, *RUNNER, "train.py")
    assert done.stdout == "trained\n" and "plankey: plans are not cached" in done.stderr
    assert python(tmp_path, *RUNNER, "--strict", "train.py").returncode == 1


def train(directory, *arguments):
    """The step that each rank took, and plankey's lines. A run that hangs is killed."""
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--rdzv-id=job-7"]
    script = Path(__file__).with_name("torchrec_train.py")
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "PLANKEY_CACHE": str(directory / "cache")}
    command = [sys.executable, *launcher, *RUNNER, script, *arguments]
    log = directory / "log"
    with (
        log.open("w") as errors,
        subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=errors) as torchrun,
    ):
        lines = (line for line in torchrun.stdout if line.startswith(b"["))
        found = [json.loads(line) for _, line in zip(range(2), lines, strict=False)]
        if arguments and found:
            os.kill(found[0][0], signal.SIGKILL)
    assert (len(found), torchrun.returncode != 0) == (2, bool(arguments)), log.read_text()
    steps = sorted((step for _, step in found), key=lambda step: step["rank"])
    return steps, re.findall(r"^plankey: (\w+ \w+)", log.read_text(), re.MULTILINE)


def test_a_job_that_is_killed_restarts_with_its_plan_and_takes_the_same_step(cli, tmp_path):
    first, [miss] = train(tmp_path, "hang")
    second, [hit] = train(tmp_path)
    assert first[0]["before"] != first[0]["after"]
    assert second == first
    assert first[0]["rate"] == 0.025
    key = miss.removeprefix("miss ")
    assert hit == f"hit {key}"
    assert "job-7" in cli("show", key).stdout
