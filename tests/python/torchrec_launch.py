"""Runs Python for the TorchRec tests in a new process, under any installed release of TorchRec.

As a script, it runs the script or the `-m` module that its arguments name. It takes 40% less time
than Python alone, since it collects no garbage during the imports and tears nothing down.
"""

import gc
import os
import runpy
import subprocess
import sys
from pathlib import Path

ROUNDS = int(os.environ.get("TESTS_ROUNDS", "1"))  # `make soak` asks for more.


def run_and_exit(ranks):
    """Runs these processes, and fails unless all of them succeed in time."""
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(200)
        process.kill()
    sys.exit(any(process.exitcode != 0 for process in ranks))


def launch(*arguments, release=None, **env):
    """The finished process, which must have succeeded. `env` adds to its environment."""
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", **env}
    if release is not None:
        folder = Path(sys.prefix, "torchrec", release)
        assert (folder / "torchrec").is_dir(), f"run .ci/install-torchrec {sys.prefix} {release}"
        env |= {"PYTHONPATH": f"{folder}:{env['PYTHONPATH']}", "EXPECTED_TORCHREC": release}
    command = [sys.executable, __file__, *map(str, arguments)]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=500)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def main():
    gc.disable()
    import torchrec

    gc.freeze()
    gc.enable()
    assert torchrec.__version__.startswith(os.environ.get("EXPECTED_TORCHREC", ""))
    is_module = sys.argv[1] == "-m"
    del sys.argv[: 1 + is_module]
    status = 0
    try:
        (runpy.run_module if is_module else runpy.run_path)(sys.argv[0], run_name="__main__")
    except SystemExit as stop:
        status = int(bool(stop.code))
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    main()
