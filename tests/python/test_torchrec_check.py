"""The mode check, and the log, through TorchRec."""

import json

import pytest
from torchrec_jobs import Job, constrain, logged

import plankey
from plankey.torchrec import install


def job(**planner):
    return Job(constraints=constrain("t0", "t1", "t2", sharding_types=["table_wise"]), **planner)


def test_a_planted_plan_is_reported_and_the_job_gets_the_right_one(tmp_path, caplog, monkeypatch):
    key = job().run(tmp_path / "made").key
    wrong = plankey.decode(plankey.Cache(tmp_path / "made").get(key))
    for table in wrong["tables"]:
        table["shards"][0]["rank"] = 3
    plankey.Cache(tmp_path / "cache").put(key, plankey.encode(wrong))
    monkeypatch.setenv("PLANKEY_MODE", "check")
    monkeypatch.setenv("PLANKEY_LOG", str(tmp_path / "log"))
    for callbacks in ([], [lambda options: options]):
        with install(tmp_path / "cache", strict=True, verify=True) as installed:
            found = job(callbacks=callbacks).uncached()
        assert (found, installed.last.verdict) == (job().uncached(), "differs")
        level, line = logged(caplog)[-1]
        assert level == "WARNING" and all(word in line for word in ("sparse.t0", "plankey rm"))
    assert job(callbacks=callbacks).run(tmp_path / "made").verdict == "agrees"
    lines = (tmp_path / "log").read_text().splitlines()
    assert [json.loads(line)["outcome"] for line in lines] == ["differs", "differs", "agrees"]
    assert plankey.decode(plankey.Cache(tmp_path / "cache", mode="read-only").get(key)) == wrong


def test_other_fields_on_the_same_ranks_are_no_tie(tmp_path):
    key = job().run(tmp_path / "made").key
    wrong = plankey.decode(plankey.Cache(tmp_path / "made").get(key))
    wrong["tables"][0]["params"]["fields"]["stochastic_rounding"] = False
    plankey.Cache(tmp_path / "cache").put(key, plankey.encode(wrong))
    outcome = job().run(plankey.Cache(tmp_path / "cache", mode="check"))
    assert outcome.verdict == "differs" and "stochastic_rounding" in outcome.reason


def test_a_job_that_dies_on_its_pin_is_one_line(tmp_path, monkeypatch):
    monkeypatch.setenv("PLANKEY_MODE", "require")
    monkeypatch.setenv("PLANKEY_LOG", str(tmp_path / "log"))
    with pytest.raises(plankey.MissError):
        job().run(tmp_path / "cache", pin=tmp_path / "plan.json")
    line = json.loads((tmp_path / "log").read_text())
    assert (line["outcome"], line["failed"]) == ("pin", True)
