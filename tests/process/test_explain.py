"""explain, diff and show."""

import json
import os
import pty
import subprocess

import pytest


@pytest.fixture
def criteo(cli, samples):
    """The 80 GiB sample, which is stored, as a dict to change."""
    path = samples / "criteo-8x80g.context.json"
    cli("put", path, samples / "criteo-8x80g.plan.json")
    return json.loads(path.read_text())


@pytest.fixture
def explain(cli, save):
    return lambda context: cli("explain", save(context), status=1).stdout.splitlines()[1:]


def scale_estimates(context, fqn=None):
    for option in context["search_space"]:
        for shard in option["shards"] if fqn in (None, option["fqn"]) else []:
            shard["perf"]["fwd_compute"] = shard["perf"]["fwd_compute"] * 2 + 1


def test_larger_devices(cli, criteo, samples):
    larger = samples / "criteo-8x141g.context.json"
    lines = cli("explain", larger, status=1).stdout.splitlines()
    assert lines[1:] == [
        "topology.devices[0..7].hbm: 80 GiB -> 141 GiB",
        "    and reservation.available[0..7].hbm: 67.74 GiB (72733949952 bytes)"
        " -> 119.59 GiB (128407463526 bytes)",
    ]
    report = json.loads(cli("explain", larger, "--json", status=1).stdout)
    assert report["finding"] == "differs" and report["changes"][0]["b"] == "141 GiB"
    assert cli("diff", report["nearest"][:8], larger, status=1).stdout.splitlines() == lines[1:]
    assert (
        cli("diff", report["nearest"], samples / "criteo-8x80g-restart.context.json").stdout == ""
    )
    canonical = cli("encode", larger, text=False).stdout
    assert "80 GiB -> about 140 GiB" in cli("explain", "-", stdin=canonical, status=1).stdout


def test_a_batch_size_is_one_line_above_its_effects(criteo, explain):
    criteo["batch_size"] = 4096
    scale_estimates(criteo)
    assert explain(criteo) == ["batch_size: 8192 -> 4096", "    and the estimates of 260 options"]


def test_a_pooling_factor_names_its_table_among_near_neighbours(
    cli, criteo, explain, save, samples
):
    original = json.dumps(criteo)
    for table in range(8):
        other = json.loads(original)
        other["constraints"][f"cat_{table}"]["pooling_factors"] = [50]
        scale_estimates(other, f"sparse.cat_{table}")
        cli("put", save(other), samples / "criteo-8x80g.plan.json")
    criteo["constraints"]["cat_20"]["pooling_factors"] = [90]
    scale_estimates(criteo, "sparse.cat_20")
    assert explain(criteo) == [
        "constraints.cat_20.pooling_factors[0]: 100 -> 90",
        "    and the estimates of 10 options",
    ]


def test_an_added_or_removed_table(criteo, explain):
    criteo["tables"].insert(3, {"fqn": "sparse.new", "shape": [5, 128]})
    criteo["search_space"].append({**criteo["search_space"][0], "fqn": "sparse.new"})
    added = ['tables["sparse.new"]: added a table of shape [5, 128]', "    and 1 option added"]
    assert explain(criteo) == added
    del criteo["tables"][0]
    criteo["search_space"] = [o for o in criteo["search_space"] if o["fqn"] != "sparse.cat_0"]
    removed = 'tables["sparse.cat_0"]: removed a table of shape [40000000, 128]'
    assert explain(criteo) == [removed, *added]


def test_what_has_no_cause_is_listed(cli, criteo, explain, save):
    criteo["batch_size"] = 4096
    criteo["search_space"][0]["shards"][3]["size"][0] = 7
    del criteo["search_space"][1]
    assert explain(criteo) == [
        "batch_size: 8192 -> 4096",
        'search_space["sparse.cat_0"].row_wise.fused: removed an option',
        'search_space["sparse.cat_0"].row_wise.fused_uvm_caching.shards[3].size:'
        " [5000000, 128] -> [7, 128]",
    ]
    criteo["batch_size"] = 8192
    scale_estimates(criteo)
    assert len(explain(criteo)) == 21 and "--all" in explain(criteo)[-1]
    assert len(cli("explain", save(criteo), "--all", status=1).stdout.splitlines()) > 260


def test_empty_hit_unfit_and_damaged(cli, tmp_path, save, small, small_plan):
    def finding(status=1):
        report = json.loads(cli("explain", save(small), "--json", status=status).stdout)
        assert report["summary"] in cli("explain", save(small), status=status).stdout
        return report["finding"], report["summary"]

    assert finding() == ("empty", "the cache is empty")
    small_plan["tables"][0]["shards"][1]["storage"]["hbm"] = 72733949952 - 320
    cli("put", save(small), save(small_plan))
    assert finding(0)[0] == "hit"
    small["reservation"]["available"][1]["hbm"] -= 3 << 20
    assert finding()[0] == "unfit" and "does not fit rank 1 by 3 MiB" in finding()[1]
    next((tmp_path / "cache").rglob("*.0.context")).with_suffix("").write_bytes(b"")
    assert finding()[0] == "damaged"
    assert "is damaged" in cli("show", save(small), status=1).stdout
    assert json.loads(cli("stats", "--json").stdout)["misses"] == 0


def test_plain_values(cli, save):
    a, b = save({"lr": 1, "x": float("nan")}), save({"lr": True, "x": float("nan"), "y": None})
    assert cli("diff", a, b, status=1).stdout == "y: added null\nlr: 1 -> true\n"
    assert json.loads(cli("diff", a, a, "--json").stdout) == {"equal": True, "changes": []}
    assert "nothing is stored" in cli("diff", "0" * 64, a, status=2).stderr


def test_value_compares_contexts_as_plain_values(cli, save, small):
    a, b = save(small), save({**small, "batch_size": 512.0})
    cli("diff", a, b)
    assert cli("diff", "--value", a, b, status=1).stdout == "batch_size: 512 -> 512.0\n"


def test_show_stays_readable_at_1000_tables_and_512_ranks(cli, save, small):
    small["topology"].update(world_size=512, devices=small["topology"]["devices"][:1] * 512)
    small["reservation"]["available"] = [{"hbm": 64 << 30, "ddr": 1 << 30, "ssd": 0}] * 512
    small["tables"] = [{"fqn": f"{'module.' * 9}t{i}", "shape": [40, 8]} for i in range(1000)]
    small["search_space"] = []

    def shards(i):
        storage = {"hbm": 32 << 30 if i == 777 else 0, "ddr": i, "ssd": 0}
        return [
            {"rank": (i + 3 * s) % 512, "size": [2, 8], "offset": [2 * s, 0], "storage": storage}
            for s in range(20)
        ]

    tables = [
        {"fqn": table["fqn"], "sharding_type": "a", "compute_kernel": "b", "shards": shards(i)}
        for i, table in enumerate(small["tables"])
    ]
    key = cli("put", save(small), save({"tables": tables})).stdout.strip()
    text = cli("show", key).stdout
    lines = text.splitlines()
    assert len(lines) < 64 and max(map(len, lines)) <= 120
    assert ".t777 " in lines[lines.index("") + 2] and "968 smaller tables" in text
    assert "256-287  ########........     32 GiB of 64 GiB" in text
    assert len(cli("show", key, "--all").stdout.splitlines()) > 1512


def on_terminal(executable, cache, *arguments, **env):
    controller, terminal = pty.openpty()
    env = {**os.environ, "TERM": "xterm", "NO_COLOR": "", "PLANKEY_CACHE": str(cache), **env}
    with subprocess.Popen([executable, *arguments], stdout=terminal, stderr=terminal, env=env):
        os.close(terminal)
        output = b""
        while True:
            try:
                output += os.read(controller, 65536)
            except OSError:
                os.close(controller)
                return output


def test_colour_only_on_a_terminal_and_no_bytes_there(cli, executable, tmp_path, criteo, save):
    context, cache = save(criteo), tmp_path / "cache"
    assert "\x1b" not in cli("show", context, env={"TERM": "xterm"}).stdout
    assert b"\x1b[32m#" in on_terminal(executable, cache, "show", context)
    assert b"\x1b" not in on_terminal(executable, cache, "show", context, NO_COLOR="1")
    assert b"not text" in on_terminal(executable, cache, "encode", context)


def test_control_characters_never_reach_the_output(cli, tmp_path, save, small, small_plan):
    evil = "\x1b]0;x\x07\x9b2J\r\u202e%n"
    escaped = json.dumps(evil)[1:-1]
    context, plan = (
        json.loads(json.dumps(d).replace("users", escaped).replace("example", escaped))
        for d in (small, small_plan)
    )
    small["planner"] = context["planner"]
    env = {"PLANKEY_CACHE": str(tmp_path / evil)}
    key = cli("put", save(context), save(plan), "--label", evil, env=env).stdout.strip()
    for arguments, status in [
        (("ls",), 0),
        (("stats",), 0),
        (("show", key), 0),
        (("get", key), 0),
        (("explain", save(small)), 1),
        (("diff", key, save(small)), 1),
        (("put", save(small), save(plan)), 2),
        (("key", evil), 2),
    ]:
        for flags in ((), ("--json",)):
            done = cli(*arguments, *flags, status=status, env=env)
            output = done.stdout + done.stderr
            assert "\\u001b" in output and not set(output) & set("\x1b\x07\x9b\r\u202e"), arguments
            if flags and status != 2:
                json.loads(done.stdout)
    assert json.loads(cli("ls", "--json", env=env).stdout)[0]["label"] == evil
