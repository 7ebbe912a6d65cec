"""Other releases of TorchRec, which .ci/install-torchrec keeps in the virtual environment."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

# `make matrix` names more.
RELEASES = os.environ.get("TORCHREC_RELEASES", "1.3.0 1.5.0 1.9.2").split()

TOO_OLD = """
import torch, torchrec
from torchrec.distributed.planner import EmbeddingShardingPlanner, Topology
from torchrec.distributed.sharding_plan import get_default_sharders
from plankey.torchrec import CachedPlanner, install

table = torchrec.EmbeddingBagConfig(100, embedding_dim=8, name="t", feature_names=["f"])
model = torchrec.EmbeddingBagCollection([table], device=torch.device("meta"))
planner = EmbeddingShardingPlanner(Topology(2, "cuda"))
expected = planner.plan(model, get_default_sharders())
assert CachedPlanner(planner).plan(model) == expected
install()
assert planner.plan(model, get_default_sharders()) == expected
"""


def run_with(release, *arguments):
    folder = Path(sys.prefix, "torchrec", release)
    assert (folder / "torchrec").is_dir(), f"run .ci/install-torchrec {sys.prefix} {release}"
    env = {**os.environ, "PYTHONPATH": f"{folder}:{os.environ['PYTHONPATH']}"}
    done = subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.parametrize("release", RELEASES)
def test_the_contract(release, tmp_path):
    contract = Path(__file__).with_name("test_torchrec_contract.py")
    start = f"import pytest, torchrec; assert torchrec.__version__.startswith({release!r})"
    options = ["-p", "no:cacheprovider", "--basetemp", tmp_path / "pytest"]
    run_with(release, "-c", f"{start}; exit(pytest.main())", contract, *options)


def test_an_older_release_plans_uncached_and_says_which_it_needs():
    assert run_with("1.1.0", "-c", TOO_OLD).stderr.count("needs TorchRec 1.2 or later") == 2
