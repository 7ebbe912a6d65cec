"""Reports each case of torch_ranks.py, which runs them on gloo groups of 1 to 4 ranks."""

import subprocess
import sys

import pytest
import torch_ranks


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ranks")
    subprocess.run([sys.executable, torch_ranks.__file__, directory], check=True, timeout=500)
    return directory


@pytest.mark.parametrize(("case", "size"), [(c.__name__, size) for c, size in torch_ranks.CASES])
def test_on_every_rank(reports, case, size):
    for rank in range(size):
        if report := (reports / f"{case}-{size}-{rank}").read_text():
            pytest.fail(f"rank {rank}: {report}", pytrace=False)
