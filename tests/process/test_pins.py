"""Pins, plan diffs and the estimates of a context, through the command."""

import copy
import json
import random

import msgpack
import pytest

GIB = 2**30


@pytest.fixture
def criteo(cli, samples):
    """The key of the sample plan, stored."""
    files = samples / "criteo-8x80g.context.json", samples / "criteo-8x80g.plan.json"
    return cli("put", *files).stdout.strip()


@pytest.fixture
def pin(cli, save, small, small_plan):
    """The text of the small plan's pin."""
    return cli("get", "--pin", cli("put", save(small), save(small_plan)).stdout.strip()).stdout


def shard(rank, size, offset, hbm):
    return {
        "rank": rank,
        "size": size,
        "offset": offset,
        "storage": {"hbm": hbm, "ddr": 0, "ssd": 0},
    }


def test_a_pin_is_frozen(cli, root, pin, save, small, small_plan):
    frozen = root / "tests/vectors/small.pin.json"
    assert pin == frozen.read_text() == cli("get", "--pin", save(small)).stdout
    assert cli("diff", frozen, save(small_plan)).stdout == ""


def test_a_pin_has_a_line_for_each_table_and_can_be_put(cli, tmp_path, samples, criteo):
    text = cli("get", criteo[:8], "--pin").stdout
    tables = json.loads((samples / "criteo-8x80g.plan.json").read_text())["tables"]
    lines = [line.rstrip(",") for line in text.splitlines() if "sparse." in line]
    assert list(map(json.loads, lines)) == tables
    planned_for = json.loads(text)["planned_for"]
    assert planned_for["key"] == criteo
    assert planned_for["topology"]["devices"] == [
        {"ranks": 8, "hbm": 80 * GIB, "ddr": 128 * GIB, "ssd": 2048 * GIB}
    ]
    other = ["--cache", tmp_path / "other"]
    cli("put", *other, samples / "criteo-8x80g.context.json", "-", stdin=text)
    assert cli("get", *other, "--pin", criteo).stdout == text


def test_a_pin_is_ascii_and_leaves_notes_out(cli, save, small, small_plan):
    noted = copy.deepcopy(small_plan)
    small_plan["params"]["name"] = noted["params"]["name"] = "é表😀"
    noted["params"]["plankey.notes"] = {"took": 3}
    noted["tables"][1]["params"] = {"plankey.notes": [1]}
    key = cli("put", save(small), save(noted)).stdout.strip()
    text = cli("get", key, "--pin").stdout
    assert text.isascii() and small_plan.items() <= json.loads(text).items()
    assert cli("diff", save(noted), save(small_plan)).stdout == ""


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode("cp1252"),
        lambda text: json.dumps(json.loads(text), indent="\t", sort_keys=True).encode(),
        lambda text: msgpack.packb(json.loads(text)),
    ],
)
def test_a_pin_reads_the_same_after_an_editor(cli, pin, save, small_plan, resave):
    assert cli("diff", "-", save(small_plan), stdin=resave(pin)).stdout == ""


def test_every_cut_of_a_pin_is_called_that(cli, pin, save, small_plan):
    plan = save(small_plan)
    for size in random.Random(1).sample(range(1, len(pin) - 1), 60):
        said = cli("diff", "-", plan, stdin=pin[:size], status=2).stderr
        assert "cut short" in said and f"line {pin[:size].count(chr(10)) + 1}," in said


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('{"fqn":"sparse.items"', '<<<<<<< HEAD\n{"fqn":"x"', "tables[1]: malformed JSON at line"),
        ('{"fqn":"sparse.items"', '<<<<<<< HEAD\n{"fqn":"x"', "an unresolved merge conflict"),
        ("pin/1", "pin/2", "format: this release reads only pin/1"),
        ('"rank":1,"size":[500', '"rank":-1,"size":[500', "tables[0].shards[1].rank: must be"),
        ('"rank":1,"size":[500', '"rank":2,"size":[500', "out of range for a world size of 2"),
        ('"world_size":2', '"world_size":3', "planned_for.topology.devices: "),
        ('"devices":[{"ranks":2', '"devices":[{"ranks":1e9', "topology.devices[0].ranks: must"),
        ('"batch_size"', '"batch"', "planned_for.batch: unknown field"),
        ('"rank_times":[', '"rank_times":[1,', "planned_for.rank_times: must have one number"),
        ('"key":"', '"key":"0', "planned_for.key: must be 64 hex digits"),
        ("sparse.items", "sparse.users", "tables[1].fqn: "),
    ],
)
def test_a_damaged_pin_gives_a_place_and_a_cause(cli, pin, save, small, old, new, message):
    assert pin.count(old) == 1
    assert message in cli("put", save(small), "-", stdin=pin.replace(old, new), status=2).stderr


def nested_pairs(levels):
    return {1: nested_pairs(levels - 1)} if levels else b"end"


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_what_get_prints_reads_back(cli, root, tmp_path, save, general, options):
    rows = json.loads((root / "tests/vectors/values.json").read_text())
    values = [bytes.fromhex(row["canonical"]) for row in rows]
    values += [
        msgpack.packb(value)
        for value in [
            {"$bytes": "00"},
            {"$record": "a", "value": {"$set": []}, "\0": "\1"},
            msgpack.ExtType(3, b"\xff" * 1785),
            msgpack.ExtType(4, b"\xff" * 1785),
            msgpack.ExtType(4, b"\xff" * 1786),
            nested_pairs(30),
        ]
    ]
    values = [value for value in values if not value.startswith(b"\x91" * 30)]
    general["budgets"] = {"$set": 5}
    plan = b"\x82\xa5usage" + msgpack.packb({"$set": 5}) + b"\xa5value\xdc"
    plan += len(values).to_bytes(2, "big") + b"".join(values)
    context, other = save(general), ["--cache", tmp_path / "other"]
    cli("put", context, "-", stdin=plan)
    cli("put", *other, context, "-", stdin=cli("get", context, *options).stdout)
    raw = [cli("get", *where, context, "--raw", text=False).stdout for where in ([], other)]
    assert raw[0] == raw[1]


def test_tags_count_only_in_a_file_that_says_so(cli, save, small, small_plan):
    small_plan["params"] = {"a": {"$bytes": "00ff"}}
    key = cli("put", save(small), save(small_plan)).stdout.strip()
    assert json.loads(cli("get", key).stdout) == small_plan
    assert msgpack.unpackb(cli("get", key, "--raw", text=False).stdout)["params"] == {
        "a": {"$bytes": "00ff"}
    }
    value = {"a": {"$bytes": "00ff"}, "notation": "tagged/1"}
    assert cli("encode", "--value", save(value), text=False).stdout == msgpack.packb(value)


def test_a_pin_keeps_what_json_lacks(cli, save, small, small_plan):
    small_plan["params"] = {"bytes": b"\0", "map": {"$map": 1}}
    small["constraints"]["$odd"] = {"seed": b"\1"}
    context = save(None)
    context.write_bytes(msgpack.packb(small))
    context = context.rename(context.with_suffix(".msgpack"))
    key = cli("put", context, "-", stdin=msgpack.packb(small_plan)).stdout.strip()
    assert cli("diff", key, "-", stdin=cli("get", key, "--pin").stdout).stdout == ""


@pytest.mark.parametrize(
    "tag", [{"$bytes": "0"}, {"$set": 1}, {"$map": [[1]]}, {"$set": [], "a": 1}, {"$new": 1}]
)
def test_a_malformed_tag_is_an_error(cli, save, general, tag):
    plan = {"notation": "tagged/1", "value": [0, tag]}
    assert "value[1]: this $" in cli("put", save(general), save(plan), status=2).stderr


@pytest.fixture
def adam(small):
    """The small context, with estimates for the row-wise option that have outgrown rank 1."""
    for part in small["search_space"][0]["shards"]:
        part["storage"]["hbm"] = 57 * GIB
    small["reservation"]["available"][1]["hbm"] = 34 * GIB
    return small


def test_put_does_not_take_a_plans_word(cli, tmp_path, save, adam, small_plan):
    for _ in range(2):
        said = cli("put", save(adam), save(small_plan), status=2).stderr
        assert "sparse.users takes 125 KiB of hbm on rank 1" in said and "estimates 57 GiB" in said
        assert f"needs {57 * GIB + 320} bytes, and {34 * GIB} are available" in said
        small_plan["tables"][0]["shards"].reverse()
    assert not (tmp_path / "cache").exists()
    # A planner's own plan is stored, since it may have tuned what the option only proposed.
    assert "and stored" in cli("run", save(adam), "--", "cat", save(small_plan)).stderr


def test_put_takes_the_least_of_several_estimates(cli, save, adam, small_plan):
    lean = copy.deepcopy(adam["search_space"][0])
    lean["params"]["load_factor"] = 0.1
    for part in lean["shards"]:
        part["storage"]["hbm"] = 33 * GIB
    adam["search_space"].append(lean)
    cli("put", save(adam), save(small_plan))
    # What the plan says beyond another option's estimate still counts.
    small_plan["tables"][1]["shards"][1]["storage"]["hbm"] = 2 * GIB
    assert "sparse.users" in cli("put", save(adam), save(small_plan), status=2).stderr


@pytest.mark.parametrize("field", ["compute_kernel", "sharding_type", "shards"])
def test_put_takes_a_plans_word_for_another_option(cli, save, adam, small_plan, field):
    uneven = [shard(0, [400, 64], [0, 0], 1), shard(1, [600, 64], [400, 0], 1)]
    small_plan["tables"][0][field] = uneven if field == "shards" else "other"
    cli("put", save(adam), save(small_plan))


def test_plans_are_compared_by_table(cli, save, small_plan):
    after = copy.deepcopy(small_plan)
    users, items = after["tables"]
    users |= {"sharding_type": "table_wise", "shards": [shard(1, [1000, 64], [0, 0], 256000)]}
    users["params"]["load_factor"] = 0.5
    items["fqn"] = "sparse.goods"
    assert cli("diff", save(small_plan), save(after), status=1).stdout == (
        "sparse.users: row_wise fused on ranks 0-1 -> table_wise fused on rank 1\n"
        "    and 125 KiB would move\n"
        "sparse.users.params.load_factor: 0.2 -> 0.5\n"
        "sparse.items: removed data_parallel dense on ranks 0-1\n"
        "sparse.goods: added data_parallel dense on ranks 0-1\n"
        "\n"
        "1 of 2 tables placed anew, and 125 KiB would move\n"
        "\n"
        "RANK    HBM BEFORE    AFTER         DDR BEFORE    AFTER\n"
        "0       125.31 KiB -> 320 B                0 B -> 0 B\n"
        "1       125.31 KiB -> 250.31 KiB           0 B -> 0 B\n"
    )
    report = json.loads(cli("diff", save(small_plan), save(after), "--json", status=1).stdout)
    assert report["moved_bytes"] == 128000 and len(report["changes"]) == 4
    assert [(r["a"]["hbm"], r["b"]["hbm"]) for r in report["ranks"]] == [
        (128320, 320),
        (128320, 256320),
    ]
    assert (
        "tables[0].sharding_type"
        in cli("diff", "--value", save(small_plan), save(after), status=1).stdout
    )


@pytest.mark.parametrize(
    ("shards", "line"),
    [
        (
            [shard(0, [400, 64], [0, 0], 400), shard(1, [600, 64], [400, 0], 600)],
            ".shards[0]: [500, 64] at [0, 0] on rank 0 -> [400, 64] at [0, 0] on rank 0\n"
            "    and 100 B would move",
        ),
        (
            [shard(0, [1000, 32], [0, 0], 1000), shard(1, [1000, 32], [0, 32], 1000)],
            "    and 1000 B would move",
        ),
        (
            [shard(0, [500, 64], [0, 0], 500), shard(1, [600, 64], [500, 0], 600)],
            ".shape: [1000, 64] -> [1100, 64]\n    and 100 B would move",
        ),
        (
            [shard(0, [500, 64], [0, 0], 128001), shard(1, [500, 64], [500, 0], 128000)],
            ".hbm: 250 KiB (256000 bytes) -> 250 KiB (256001 bytes)",
        ),
        (
            [shard(0, [500, 64], [0, 0], 128001), shard(1, [500, 64], [500, 0], 127999)],
            ".hbm: 250 KiB -> 250 KiB, shared out otherwise",
        ),
    ],
)
def test_every_change_to_shards_shows(cli, save, small_plan, shards, line):
    before = save(small_plan)
    small_plan["tables"][0]["shards"] = shards
    assert line in cli("diff", before, save(small_plan), status=1).stdout


def test_the_order_and_the_producer_count(cli, save, small_plan):
    before = save(small_plan)
    small_plan["tables"].reverse()
    del small_plan["producer"]
    assert cli("diff", before, save(small_plan), status=1).stdout.startswith(
        "order: sparse.users before sparse.items -> sparse.items before sparse.users\n"
        'producer: removed "example"\n'
    )


def test_the_plans_of_keys_are_compared(cli, save, small, small_plan, general, general_plan):
    first = cli("put", save(small), save(small_plan)).stdout.strip()
    small["batch_size"] = 8
    small_plan["tables"][1]["compute_kernel"] = "fused"
    second = cli("put", save(small), save(small_plan)).stdout.strip()
    assert cli("diff", first, second, status=1).stdout == "batch_size: 512 -> 8\n"
    for other in (second, save(small), save(small_plan)):
        assert cli("diff", "--plans", first, other, status=1).stdout.startswith(
            "sparse.items: data_parallel dense on ranks 0-1 -> data_parallel fused on ranks 0-1\n"
            "    and nothing would move\n"
        )
    cli("diff", "--plans", first, "0" * 64, status=2)
    key = cli("put", save(general), save(general_plan)).stdout.strip()
    other = save({**general_plan, "producer": "me"})
    assert "producer" in cli("diff", "--plans", key, other, status=1).stdout


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": 1, // one\n"b": 2}', "line 1, column 10: a comment"),
        ('/* x */ {"a": 1}', "line 1, column 1: a comment"),
        ('{"a": 1}\r\n# done', "line 2, column 1: a comment"),
        ('{"a": [1, 2,\n]}', "line 1, column 12: a trailing comma"),
        ('{"a": "//",}', "line 1, column 11: a trailing comma"),
        ("version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"),
        ('{"a": {"b\\u0000": 1}}', "plankey reads no JSON key that holds NUL (line 1, column 16)"),
    ],
)
def test_malformed_json_is_called_what_it_is(cli, text, message):
    assert message in cli("key", "--value", "-", stdin=text, status=2).stderr


def test_a_plan_with_nul_in_a_key_reads_back(cli, save, general):
    plan = msgpack.packb({"value": {"\0": "\1\0", "a": 1}})
    key = cli("put", save(general), "-", stdin=plan).stdout.strip()
    assert cli("diff", "--plans", key, "-", stdin=cli("get", key).stdout).stdout == ""


def test_general_plans_are_compared_as_plans(cli, save, tmp_path, general, general_plan):
    key = cli("put", save(general), save(general_plan)).stdout.strip()
    (tmp_path / "plan.msgpack").write_bytes(
        msgpack.packb({**general_plan, "format": "general-plan/1"})
    )
    for other in (key, tmp_path / "plan.msgpack"):
        assert cli("diff", save(general_plan), other).stdout == ""


def test_a_pin_reads_back_under_any_name(cli, save, tmp_path, general, general_plan):
    pin, plan = tmp_path / "pin.msgpack", save(general_plan)
    cli("run", save(general), "--pin", pin, "--", "cat", plan)
    assert cli("diff", pin, plan).stdout == ""
    assert "as a context, and this is pin/1" in cli("key", pin, status=2).stderr
