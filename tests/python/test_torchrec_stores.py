"""CachedPlanner on remote stores, well and ill."""

import signal
import socket

import pytest
from servers import PASSWORD, Redis, RedisStore, S3Store
from torchrec_jobs import Job

from plankey.torchrec._halves import Search


@pytest.fixture(scope="module")
def plan():
    return Job().uncached()


@pytest.mark.parametrize("kind", ["redis", "s3"])
def test_a_plan_outlives_its_planner(kind, request, monkeypatch):
    monkeypatch.setenv("PLANKEY_TIMEOUT", "60")
    server = request.getfixturevalue(kind)
    url = (RedisStore(server, server.url) if kind == "redis" else S3Store(server)).url
    first, second = Job(), Job()
    assert not first.run(url).hit
    assert second.run(url).hit
    assert second.plan == first.plan
    assert not second.planned


def assert_plans_anyway(job, url, plan, cause, caplog):
    outcome = job.run(url)
    assert job.plan == plan
    assert not outcome.hit and not outcome.shared
    assert cause in caplog.text
    assert PASSWORD not in f"{caplog.text}{outcome}"


OUTAGES = {
    "Connection refused": Redis.kill,
    "timed out": lambda server: server.process.send_signal(signal.SIGSTOP),
    "OOM": lambda server: server.ask("CONFIG", "SET", "maxmemory", 1),
    "rejected the user name or password": lambda server: server.ask(
        "CONFIG", "SET", "requirepass", "another"
    ),
}


@pytest.mark.parametrize("cause", OUTAGES)
def test_a_redis_outage_costs_a_replan(cause, plan, caplog, monkeypatch):
    monkeypatch.setenv("PLANKEY_TIMEOUT", "0.5" if cause == "timed out" else "60")
    with Redis() as server:
        OUTAGES[cause](server)
        assert_plans_anyway(Job(), server.url, plan, cause, caplog)


def test_redis_dies_after_the_lease_is_taken(plan, caplog, monkeypatch):
    def kill_and_run(search):
        assert server.ask("KEYS", "*:lease")
        server.kill()
        return run(search)

    run = Search.run
    monkeypatch.setattr(Search, "run", kill_and_run)
    with Redis() as server:
        assert_plans_anyway(Job(), server.url, plan, "Connection refused", caplog)


def test_an_object_store_that_never_answers_costs_a_replan(plan, cloud, caplog, monkeypatch):
    monkeypatch.setenv("PLANKEY_TIMEOUT", "0.5")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        cloud(silent.getsockname()[1])
        assert_plans_anyway(Job(), "s3://bucket/plans", plan, "timed out", caplog)
