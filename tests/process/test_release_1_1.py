"""All that release 1.1 stored opens whole."""

import json
import shutil
from pathlib import Path

import pytest
import release_1_1_job as job

import plankey

FROZEN = Path(job.__file__).parent / "release-1.1"


@pytest.fixture
def cache(tmp_path):
    shutil.copytree(FROZEN / "cache", tmp_path / "cache")
    with plankey.Cache(tmp_path / "cache") as opened:
        yield opened


def never():
    raise AssertionError("a hit needs neither the context nor the planner")


def test_its_requests_plans_and_payloads_hit(cache, cli, tmp_path):
    cli("copy", tmp_path / "cache", tmp_path / "copy")
    for opened in (cache, plankey.Cache(tmp_path / "copy")):
        assert opened.plan(never, never, request=job.REQUEST).plan == job.GENERAL_PLAN
        assert opened.plan(job.GENERAL, never).plan == job.GENERAL_PLAN
        assert opened.plan(never, never, request=job.SMALL_REQUEST).plan == job.SMALL_PLAN
        assert opened.plan(job.SMALL, never).plan == job.SMALL_PLAN
        assert opened.get(plankey.key("bytes")) == b"a payload"


def test_it_is_whole_and_only_its_entries_are_listed(cache, cli):
    assert cli("verify").stdout == "3 whole entries, 0 problems\n"
    labels = {row.get("label") or "" for row in json.loads(cli("ls", "--json").stdout)}
    assert labels == {"tables", "general", ""}
    cli("gc", "--max-size=0")
    assert not list(Path(cache.location).glob("plankey-v1/*/*"))


def test_its_contexts_explain_a_miss(cache):
    changed = job.GENERAL | {"inputs": job.GENERAL["inputs"] | {"layers": 49}}
    assert str(cache.explain(changed).diff).strip() == "inputs.layers: 48 -> 49"
    tables = cache.explain(job.SMALL | {"batch_size": 1})
    assert str(tables.diff).strip() == "batch_size: 512 -> 1"


def test_its_pin_and_tagged_plan_read_back(cli, save):
    assert "sparse.users" in cli("show", FROZEN / "tables.pin.json").stdout
    cli("diff", FROZEN / "tables.pin.json", save(job.SMALL_PLAN))
    context = job.GENERAL | {"inputs": 1}
    key = cli("put", save(context), FROZEN / "general.plan.json").stdout.strip()
    assert cli("get", key).stdout == (FROZEN / "general.plan.json").read_text()


def test_its_fingerprint_is_that_of_today():
    from plankey.torch import Fingerprint, fingerprint

    saved, now = Fingerprint.load(FROZEN / "fingerprint.json"), fingerprint(job.state())
    assert (saved.hex(), saved.tensors) == (now.hex(), now.tensors)
