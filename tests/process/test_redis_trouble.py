"""Real Redis servers that lose replies, are full, deny commands or are a cluster."""

import contextlib
import json
import os
import select
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from servers import PASSWORD, Redis, RedisStore, free_port

import plankey

CONTEXT = {"planner": {"name": "planner", "version": "1"}, "inputs": 1}


@contextlib.contextmanager
def losing_one_reply(server, words):
    """A URL for the server. The first request that holds all of `words` is carried out, and its
    connection is then cut."""
    lost = []

    def relay(client):
        with client, socket.create_connection(("127.0.0.1", server.port)) as upstream:
            while ready := select.select([client, upstream], [], [])[0]:
                data = ready[0].recv(1 << 20)
                if not data:
                    return
                (upstream if ready[0] is client else client).sendall(data)
                if ready[0] is client and not lost and all(word in data for word in words):
                    return lost.append(upstream.recv(1))

    def serve():
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=relay, args=(listener.accept()[0],), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"redis://:{PASSWORD}@127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)
    assert lost


def test_a_write_that_is_sent_again_knows_its_own_entry(redis):
    with losing_one_reply(redis, [b"SET", b"general-plan"]) as url:
        cache = plankey.Cache(RedisStore(redis, url).url)
        assert cache.plan(CONTEXT, lambda: {"value": 1}).shared
        assert cache.explain(CONTEXT | {"inputs": 2}).finding == "differs"
    with losing_one_reply(redis, [b"SET", b"payload"]) as url:
        assert plankey.Cache(RedisStore(redis, url).url).put(1, b"payload") is True


def test_a_process_does_not_wait_for_its_own_lease(redis, caplog):
    with losing_one_reply(redis, [b"SET", b":lease"]) as url:
        store = RedisStore(redis, url)
        assert plankey.Cache(store.url).get_or_compute(1, lambda: b"plan") == b"plan"
    assert not caplog.records and not redis.ask("KEYS", f"{store.prefix}*:lease")


def test_a_failed_write_of_statistics_costs_no_hit(redis):
    with losing_one_reply(redis, [b"HINCRBY"]) as url:
        cache = plankey.Cache(RedisStore(redis, url).url)
        cache.put(1, b"plan")
        assert [cache.get(1), cache.get(1)] == [b"plan"] * 2


def test_leases_need_no_scripts_and_a_repair_says_that_it_does(cli, caplog):
    with Redis() as server:
        commands = ["get", "getrange", "set", "del", "strlen", "scan", "pexpire", "hget", "hincrby"]
        server.ask("ACL", "SETUSER", "ann", "on", ">secret", "~*", *(f"+{c}" for c in commands))
        store = RedisStore(server, f"redis://ann:secret@127.0.0.1:{server.port}")
        cache, started = plankey.Cache(f"{store.url}&lease=800ms"), threading.Event()
        with ThreadPoolExecutor(1) as pool:
            pool.submit(
                cache.get_or_compute, 1, lambda: started.set() or time.sleep(2.5) or b"first"
            )
            started.wait()
            assert cache.get_or_compute(1, lambda: pytest.fail("the lease lapsed")) == b"first"
        assert f"pid {os.getpid()}" in caplog.text and not server.ask("KEYS", "*:lease")
        store.write(store.names()[0], b"junk")
        done = cli("verify", "--repair", "--cache", store.url, status=1)
        assert "'eval'" in done.stderr and "docs/stores.md lists the commands" in done.stderr


@pytest.mark.parametrize("password", [True, False])
def test_a_server_with_too_many_clients_says_so(password):
    with Redis() as server, socket.create_connection(("127.0.0.1", server.port)):
        server.ask("CONFIG", "SET", "maxclients", 1)
        url = server.url if password else f"redis://127.0.0.1:{server.port}"
        with pytest.raises(plankey.StoreError, match="as many clients as its `maxclients`"):
            plankey.Cache(url).put(1, bytes(1 << 22))


def test_stats_work_on_a_full_server(cli):
    with Redis() as server:
        cache = plankey.Cache(server.url)
        cache.put(1, b"plan")
        cache.get(1)
        server.ask("CONFIG", "SET", "maxmemory", 1)
        cache.get(1)
        assert (cache.stats().entries, cache.stats().hits) == (1, 1)
        assert json.loads(cli("stats", "--json", "--cache", server.url).stdout)["hits"] == 1


def test_a_cluster_of_one_shard_works(cli):
    with Redis("--cluster-enabled", "yes", "--cluster-port", str(free_port())) as server:
        server.ask("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        while b"cluster_state:ok" not in server.ask("CLUSTER", "INFO"):
            time.sleep(0.05)
        cache = plankey.Cache(server.url)
        key = cache.plan(CONTEXT, lambda: {"value": 1}).key
        assert cache.remove(key) and cache.list() == []
        cache.gc(max_size=0)
        assert cache.stats().bytes == 0


def test_a_value_over_the_servers_limit_pauses_nothing(caplog):
    with Redis("--proto-max-bulk-len", "1mb") as server:
        store = RedisStore(server, server.url)
        cache = plankey.Cache(store.url)
        cache.put(1, b"plan")
        assert len(cache.get_or_compute(2, lambda: bytes(20 << 20))) == 20 << 20
        assert "proto-max-bulk-len" in caplog.text or "bulk length" in caplog.text
        assert cache.get(1) == b"plan" and not server.ask("KEYS", "*:lease")
