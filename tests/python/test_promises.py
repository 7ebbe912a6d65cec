"""What earlier releases offered in C, Python and the command, and what their jobs stored."""

import json
import shutil
from pathlib import Path

import c_interface
import public_interface
import pytest
import release_job
import torch

import plankey

VECTORS = Path(__file__).parent.parent / "vectors"
PLAN = "1b2111ce4a5ed24e6af6ecd14e2c072d9ef094bb918cf27df6b83e50e29edd21"
REQUEST = "9023f6f0e22232cbf55a56bc12ff678410650f9e2d96a86d37aefe274d641d99"
LOAD_PLAN = "97d1ea875361c5b0ee9c9569073a1039379d921f4c79a61b0a81533b0c143398"


def test_the_public_interface_is_the_frozen_one(executable, root):
    lists = [path.read_text().splitlines() for path in VECTORS.glob("interface-*.txt")]
    frozen, offered = set().union(*lists), public_interface.facts(executable, root / "include")
    assert public_interface.broken(frozen, offered) == [], "programs rely on these"
    assert sorted(offered - frozen) == [], "add these to the list of the coming release"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("PLANKEY_MODE_REQUIRE = 4", "PLANKEY_MODE_REQUIRE = 5"),
        ("PLANKEY_HEX_SIZE 65", "PLANKEY_HEX_SIZE 66"),
        ("uint64_t plankey_key_to_u64", "uint32_t plankey_key_to_u64"),
        ("uint64_t poll_ms;", "bool added; uint64_t poll_ms;"),
        ("opaque[64];", "opaque[64]; int added;"),
    ],
)
def test_a_break_in_a_header_is_seen(old, new, root, tmp_path):
    for header in shutil.copytree(root / "include", tmp_path / "include").rglob("*.h"):
        header.write_text(header.read_text().replace(old, new))
    before, after = (set(c_interface.facts(folder / "include")) for folder in (root, tmp_path))
    assert public_interface.broken(before, after)


def test_a_function_may_need_less_and_never_more():
    assert not public_interface.broken({"f needs (a, b)"}, {"f needs (a)"})
    assert public_interface.broken({"f needs (a)"}, {"f needs (a, b)"})
    assert public_interface.broken({"f needs ()"}, set())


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
