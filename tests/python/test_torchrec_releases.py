"""Other releases of TorchRec, which .ci/install-torchrec keeps in the virtual environment."""

import os
from pathlib import Path

import pytest
from torchrec_launch import launch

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


@pytest.mark.parametrize("release", RELEASES)
def test_the_contract(release, tmp_path):
    contract = Path(__file__).with_name("test_torchrec_contract.py")
    options = ["-p", "no:cacheprovider", "--basetemp", tmp_path / "pytest", "--tb=short"]
    done = launch("-m", "pytest", contract, *options, release=release)
    print(release, done.stdout.splitlines()[-1])


def test_an_older_release_plans_uncached_and_says_which_it_needs(tmp_path):
    (tmp_path / "script.py").write_text(TOO_OLD)
    done = launch(tmp_path / "script.py", release="1.1.0")
    assert done.stderr.count("needs TorchRec 1.2 or later") == 2
