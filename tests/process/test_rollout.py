"""The mode check, PLANKEY_LOG, and what stats makes of a log."""

import copy
import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import plankey

JOB = {"planner": {"name": "p", "version": "1"}, "inputs": {"n": 1}}


@pytest.fixture
def log(tmp_path, monkeypatch):
    path = tmp_path / "calls.log"
    monkeypatch.setenv("PLANKEY_LOG", str(path))
    return path


def lines(log):
    return [json.loads(line) for line in log.read_text().splitlines()]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.glob("*/??/*")}


def test_check_reports_a_planted_plan_and_prints_the_fresh_one(cli, save, tmp_path, log):
    context, right = save(JOB), {"value": {"cuts": [1, 2]}}
    key = cli("put", context, save({"value": {"cuts": [1, 3]}})).stdout[:12]
    before = snapshot(tmp_path / "cache")
    command = "run", "--mode=check", context, "--", "cat", save(right)
    done = cli(*command)
    assert json.loads(done.stdout) == right and snapshot(tmp_path / "cache") == before
    assert f"differs {key}" in done.stderr and "value.cuts[1]: 3 -> 2" in done.stderr
    assert f"`plankey rm {key} --cache {tmp_path / 'cache'}`" in done.stderr
    cli("rm", key)
    assert "and stored" in cli(*command).stderr
    assert cli(*command).stderr == f"plankey: agrees {key}\n"
    assert [line["outcome"] for line in lines(log)] == ["differs", "miss", "agrees"]
    assert "value.cuts[1]: 3 -> 2" in cli("stats", log).stdout
    assert json.loads(cli("stats", "--json").stdout)["hits"] == 0


def test_a_table_plan_of_the_same_cost_is_a_tie(cli, save, small, small_plan):
    def check(plan):
        done = cli("run", "--mode=check", save(small), "--", "cat", save(plan))
        assert json.loads(done.stdout) == plan
        return done.stderr

    cli("put", save(small), save(small_plan))
    mirrored = copy.deepcopy(small_plan)
    users = mirrored["tables"][0]
    for shard in users["shards"]:
        shard["rank"] ^= 1
    assert "agrees" in check(mirrored) and "a tie" in check(mirrored)
    retuned = copy.deepcopy(mirrored)
    retuned["tables"][0]["params"]["output_dtype"] = "fp16"
    assert "differs" in check(retuned) and "one, sparse.users.params.output_dtype" in check(retuned)
    whole = {"rank": 0, "size": [1000, 64], "offset": [0, 0]}
    users.update(sharding_type="table_wise", shards=[users["shards"][0] | whole])
    assert "differs" in check(mirrored) and "sparse.users" in check(mirrored)


def test_check_never_raises_and_covers_plain_bytes(tmp_path, log, caplog):
    (tmp_path / "file").touch()
    broken = plankey.Cache(tmp_path / "file", mode="check")
    assert broken.plan(JOB, lambda: {"value": 1}, request=JOB, strict=True).plan == {"value": 1}
    cache = plankey.Cache(tmp_path / "cache", mode="check")
    cache.put(plankey.key(1), b"old")
    assert cache.get_or_compute(plankey.key(1), lambda: b"new") == b"new"
    assert cache.get(plankey.key(1)) == b"old"
    assert lines(log)[-1]["outcome"] == "differs" and "differs" in caplog.text


def test_each_call_is_a_line_and_stats_sums_them(cli, save, log, tmp_path):
    def run(n, *flags, status=0):
        context = save(JOB | {"inputs": {"n": n}})
        command = "sh", "-c", "sleep 0.05; echo '{\"value\": 1}'"
        cli("run", "--label", "nightly", *flags, context, "--", *command, status=status)

    for n in 1, 2, 3, 1:
        run(n)
    run(4, "--mode=read-only")
    run(5, "--mode=require", status=1)
    for _ in range(2):
        run(1, "--pin", tmp_path / "pin.json")
    calls = lines(log)
    assert " ".join(call["outcome"] for call in calls) == "miss miss miss hit miss miss hit pin"
    assert list(calls[0]) == [
        *("time", "host", "planner", "label", "key", "outcome", "reason"),
        *("seconds", "seconds_saved", "enumerated", "stored", "failed"),
    ]
    assert calls[0]["key"] == calls[3]["key"] and calls[3]["seconds_saved"] >= 0.05
    (group,) = json.loads(cli("stats", "--json", log).stdout)["groups"]
    assert (group["planner"], group["label"], group["hit_rate"]) == ("p", "nightly", 2 / 7)
    assert (group["miss"], group["unstored"], group["failed"], group["pin"]) == (5, 1, 1, 1)
    assert group["miss_causes"][0] == {"count": 2, "reason": "inputs.n"}
    assert group["failure_causes"] == [{"count": 1, "reason": "inputs.n"}]
    net = sum(call["seconds_saved"] - call["seconds"] for call in (calls[3], calls[6]))
    assert group["seconds_saved"] == pytest.approx(net)


def test_the_misses_of_one_outage_have_one_cause(cli, log):
    cause = "redis://127.0.0.1:1: cannot connect: Connection refused"
    call = {"time": 1, "planner": "p", "outcome": "miss", "stored": False}
    calls = [call | {"reason": f"{cause} (not tried again for {n} ms)"} for n in (977, 12)]
    log.write_text("\r\n  \r\n".join(map(json.dumps, calls)))
    summary = json.loads(cli("stats", "--json", log).stdout)
    assert summary["groups"][0]["miss_causes"] == [{"count": 2, "reason": cause}]
    assert summary["skipped_lines"] == 0


def test_lines_of_many_processes_do_not_mix_and_hold_no_secret(cli, save, log):
    context, plan = save(JOB), save({"value": 1})
    label = "redis://ann:hunter2@127.0.0.1/ swordfish-1234 " + "x" * 900

    def run(_):
        cli("run", "--label", label, context, "--", "cat", plan, env={"HF_TOKEN": "swordfish-1234"})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(run, range(16)))
    assert len(lines(log)) == 16
    assert "hunter2" not in log.read_text() and "swordfish" not in log.read_text()


def test_a_cut_line_is_stepped_over_and_spoils_no_other(cli, save, log):
    command = "run", save(JOB), "--", "cat", save({"value": 1})
    cli(*command)
    log.write_bytes(log.read_bytes() * 2)
    log.write_bytes(log.read_bytes()[:-30])
    for hits in range(2):
        report = json.loads(cli("stats", "--json", log).stdout)
        assert report["skipped_lines"] == 1
        assert (report["groups"][0]["miss"], report["groups"][0]["hit"]) == (1, hits)
        cli(*command)
    assert "not a log" in cli("stats", save(JOB), status=2).stderr


def test_check_finds_a_request_that_leads_to_the_wrong_context(tmp_path, log):
    def plan(mode, n):
        cache, context = plankey.Cache(tmp_path, mode=mode), JOB | {"inputs": n}
        return cache.plan(lambda: context, lambda: {"value": n}, request=JOB)

    stored = plan("read-write", 1)
    same, other = plan("check", 1), plan("check", 2)
    assert (same.hit, same.verdict, same.plan) == (False, "agrees", {"value": 1})
    assert (other.hit, other.verdict, other.plan) == (False, "differs", {"value": 2})
    assert f"plankey rm {stored.key.hex()[:12]}" in other.reason
    assert [line["outcome"] for line in lines(log)] == ["miss", "agrees", "differs"]


def test_python_logs_bypasses_and_hits_that_built_their_context(cli, tmp_path, log):
    cache = plankey.Cache(tmp_path / "cache")
    for request in 1, 2, 2:
        cache.plan(lambda: JOB, lambda: {"value": 1}, request=JOB | {"inputs": request})
    cache.plan(JOB | {"inputs": 9}, lambda: {"value": 1}, accept=lambda plan: False)
    plankey.cached(cache=cache)(lambda lock: 1)(log.open())
    assert [(line["outcome"], line["enumerated"], line["stored"]) for line in lines(log)] == [
        ("miss", True, True),
        ("hit", True, False),
        ("hit", False, False),
        ("miss", False, False),
        ("bypass", False, False),
    ]
    assert lines(log)[2]["planner"] == "p"
    stats = cache.stats()
    assert (stats.hits, stats.misses, stats.unstored, stats.bypasses) == (2, 2, 1, 1)


def test_a_log_that_cannot_be_written_costs_a_warning(cli, save, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("PLANKEY_LOG", str(tmp_path / "absent" / "log"))
    done = cli("run", save(JOB), "--", "echo", '{"value": 1}')
    assert json.loads(done.stdout) == {"value": 1} and "plankey: PLANKEY_LOG: cannot" in done.stderr
    assert plankey.Cache(tmp_path / "cache").plan(JOB, pytest.fail).hit
    assert "PLANKEY_LOG: cannot write" in caplog.text


def test_a_new_planner_among_others_is_called_new(tmp_path):
    cache = plankey.Cache(tmp_path)
    for name in "abcdefghijkl":
        job = JOB | {"planner": {"name": name, "version": "1"}}
        outcome = cache.plan(job, lambda: {"value": 1})
    assert outcome.reason == "it is new: the cache holds no context of this planner"


def test_stats_gives_a_short_total_for_a_planner_with_many_labels(cli, log):
    miss = {"planner": "p", "outcome": "miss", "stored": True}
    calls = [miss | {"label": f"job {n}", "reason": f"inputs.x{n % 7}"} for n in range(300)]
    calls += [{"planner": "q", "outcome": "hit", "label": label} for label in "ab"]
    log.write_text("\n".join(map(json.dumps, calls)))
    text, summary = cli("stats", log).stdout, json.loads(cli("stats", "--json", log).stdout)
    assert all(part in text for part in ("miss 300", "and 2 more", "and 295 more", "hit 2", "q, b"))
    assert len(text.splitlines()) < 40 and len(summary["groups"]) == 302
    assert [(one["miss"], one["hit"]) for one in summary["planners"]] == [(300, 0), (0, 2)]


def test_a_difference_and_a_label_show_no_secret_of_the_context(cli, save, log, tmp_path):
    token = "tok_abcdef123"
    job, fresh = JOB | {"inputs": {"hub_token": token}}, {"value": {"src": token}}
    label = f"run of {token}"
    cli("put", "--label", label, save(job), save({"value": 1}))
    done = cli("run", "--mode=check", "--label", label, save(job), "--", "cat", save(fresh))
    cache = plankey.Cache(tmp_path / "cache", mode="check")
    reason = cache.plan(job, lambda: fresh, label=label).reason
    other = job | {"budgets": {"gpu": 9}}
    cache.plan(lambda: other, lambda: {"value": 1}, request=JOB, label=label)
    assert (
        "differs" in done.stderr and "value: 1 -> " in reason and "run of ***" in cli("ls").stdout
    )
    assert token not in done.stderr + reason + log.read_text()
    assert not any(token.encode() in data for data in snapshot(tmp_path / "cache").values())


def test_check_still_says_that_a_fresh_plan_is_over_budget(cli, save, tmp_path):
    job, fresh = JOB | {"budgets": {"gpu": 9}}, {"value": 2, "usage": {"gpu": 10}}
    cache = plankey.Cache(tmp_path / "cache", mode="check")
    cache.plan(job, lambda: {"value": 1, "usage": {"gpu": 9}}, request=job)
    done = cli(
        "run", "--mode=check", "--any-command", save(job), "--", "cat", save(fresh), status=2
    )
    assert "differs" in done.stderr and "plankey rm" not in done.stderr
    cli("put", save(job | {"inputs": 2}), save({"value": 1}))
    for request in None, job:
        reason = cache.plan(job | {"inputs": 2}, lambda: fresh, request=request).reason
        assert (
            "the fresh one cannot be stored: budgets.gpu" in reason and "plankey rm" not in reason
        )


def test_calls_that_fail_are_logged_with_their_key(cli, save, log, tmp_path):
    pin, job = tmp_path / "pin.json", JOB | {"budgets": {"gpu": 9}}
    plan, tight = {"value": 1, "usage": {"gpu": 9}}, JOB | {"budgets": {"gpu": 8}}
    cache = plankey.Cache(tmp_path / "cache", mode="require")
    for given in None, pin:
        with pytest.raises(plankey.MissError):
            cache.plan(job, pytest.fail, pin=given)
    cli("run", "--mode=require", "--pin", pin, save(job), "--", "false", status=1)
    cli("run", "--pin", pin, save(job), "--", "cat", save(plan))
    cli("run", "--pin", pin, save(tight), "--", "false", status=2)
    with pytest.raises(plankey.UnfitError):
        cache.plan(tight, pytest.fail, pin=pin)
    failed = [line for line in lines(log) if line["failed"]]
    assert [line["outcome"] for line in failed] == ["miss", *["pin"] * 4]
    assert [line["key"] for line in failed[:3]] == [plankey.Context(job).key().hex()] * 3
    (total,) = json.loads(cli("stats", "--json", log).stdout)["planners"]
    assert (total["failed"], total["unstored"]) == (5, 0)


def test_a_relative_log_stays_and_a_fifo_with_no_reader_warns(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PLANKEY_LOG", "log")
    cache = plankey.Cache(tmp_path / "cache")
    cache.plan(JOB, lambda: {"value": 1})
    monkeypatch.chdir(tmp_path / "cache")
    cache.plan(JOB, pytest.fail)
    assert len(lines(tmp_path / "log")) == 2
    os.mkfifo(tmp_path / "fifo")
    monkeypatch.setenv("PLANKEY_LOG", "fifo")
    assert cache.plan(JOB, pytest.fail).hit and "PLANKEY_LOG: cannot write" in caplog.text
