"""What earlier releases offered in C, Python and the command, and what their jobs stored."""

import importlib
import json
import re
import shutil
from pathlib import Path

import release_job
import torch

import plankey

VECTORS = Path(__file__).parent.parent / "vectors"
PLAN = "1b2111ce4a5ed24e6af6ecd14e2c072d9ef094bb918cf27df6b83e50e29edd21"
REQUEST = "9023f6f0e22232cbf55a56bc12ff678410650f9e2d96a86d37aefe274d641d99"
LOAD_PLAN = "97d1ea875361c5b0ee9c9569073a1039379d921f4c79a61b0a81533b0c143398"


def test_the_documented_names_still_exist(cli, root):
    """A name leaves `names.txt` only with an upgrade step in the changelog."""
    headers = "".join(path.read_text() for path in root.glob("include/plankey/*.h"))
    texts = {"C": headers, "command": cli("--help").stdout}
    for group in (VECTORS / "names.txt").read_text().split("\n\n"):
        place, names = group.split(":")
        for name in names.split():
            if place in texts:
                assert re.search(rf"\b{name}\b", texts[place]), name
            else:
                assert hasattr(importlib.import_module(place), name), name


def test_the_command_reads_all_that_the_jobs_of_release_1_0_stored(cli, tmp_path):
    shutil.copytree(VECTORS / "cache-v1-jobs", tmp_path / "cache")
    assert json.loads(cli("verify", "--json").stdout) == {"problems": [], "whole": 3, "repaired": 0}
    assert {row["key"] for row in json.loads(cli("ls", "--json").stdout)} == {
        PLAN,
        REQUEST,
        LOAD_PLAN,
    }
    assert cli("get", PLAN).stdout == cli("get", REQUEST).stdout
    assert all(
        "3 tables, batch size 512, 4 cuda ranks" in cli("show", key).stdout
        for key in (PLAN, REQUEST)
    )
    assert plankey.decode(cli("get", "--raw", LOAD_PLAN, text=False).stdout)


def test_the_jobs_of_release_1_0_go_on(tmp_path):
    with plankey.Cache(shutil.copytree(VECTORS / "cache-v1-jobs", tmp_path / "cache")) as cache:
        placed, outcome = release_job.plan(cache)
        assert outcome.hit and outcome.key.hex() == PLAN
        assert placed == {
            "users": ["table_row_wise", [0, 1]],
            "films": ["table_row_wise", [2, 3]],
            "days": ["data_parallel", [0, 1, 2, 3]],
        }

        # That release's load plans may be wrong, so the first load plans anew.
        for hit in (False, True):
            weights, outcome = release_job.load(cache, VECTORS / "checkpoint-v1")
            assert torch.equal(weights, release_job.WEIGHTS) and outcome.hit == hit
