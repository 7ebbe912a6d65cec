"""Bad files are refused with their place and cause, and untidy ones read like clean ones."""

import copy
import json
import resource
import subprocess

import msgpack
import pytest

GONE = object()
SHARD = ("search_space", 1, "shards", 0)
PLACED = ("tables", 0, "shards", 1)

CONTEXTS = [
    (("bacth_size",), 1, "bacth_size: unknown field; the fields here are topology, batch_size"),
    (("batch_size",), 0, "batch_size: must be at least 1"),
    (("batch_size",), 1.5, "batch_size: must be a whole number, not 1.5"),
    (("batch_size",), "512", "batch_size: must be an integer, not a string"),
    (("batch_size",), True, "batch_size: must be an integer, not a boolean"),
    (("batch_size",), float("nan"), "batch_size: must be a whole number, not NaN"),
    (("batch_size",), 2**64, "batch_size: the number is out of range"),
    (("topology", "devices", 1, "hbm"), -1, "topology.devices[1].hbm: must not be negative"),
    (("topology", "devices", 1, "hbm"), 2**62, "topology.devices[1].hbm: must be below 2^62"),
    (("topology", "devices", 1, "ssd"), GONE, "topology.devices[1].ssd: missing"),
    (("topology", "world_size"), 3, "topology.devices: has 2 devices, but world_size is 3"),
    (("topology", "world_size"), 2**20 + 1, "topology.world_size: must be from 1 to 1048576"),
    (("reservation", "available", 1), GONE, "reservation.available: has 1 devices, but world_size"),
    (("reservation", "params", "percentage"), 15, "params.percentage: must be from 0 to 1"),
    (("reservation", "params", "percentage"), -0.1, "params.percentage: must be from 0 to 1"),
    (("reservation",), GONE, "reservation: missing: run the storage reservation"),
    (("search_space",), GONE, "search_space: missing: run the enumerator"),
    (("search_space",), None, "search_space: missing: run the enumerator"),
    (("tables",), GONE, "tables: missing"),
    (("tables", 1, "shape", 0), -10, "tables[1].shape[0]: must not be negative"),
    (("tables", 1, "fqn"), "sparse.users", "tables[1].fqn: a second table named sparse.users"),
    (("planner", "version"), GONE, "planner.version: missing"),
    (("planner", "option_order_matters"), "no", "option_order_matters: must be true or false"),
    (("constraints", "users"), [], "constraints.users: must be a map, not an array"),
    (("search_space", 1, "fqn"), "typo", "search_space[1].fqn: no table is named typo"),
    ((*SHARD, "size"), [1], "search_space[1].shards[0].size: must have 2 dimensions"),
    ((*SHARD, "storage", "ddr"), -5, "search_space[1].shards[0].storage.ddr: must not be negative"),
    (("format",), "context/2", "format: this release reads only context/1"),
    (("format",), "context/1", "the source form has no format"),
]
PLANS = [
    (
        (*PLACED, "storage", "hbm"),
        80 << 30,
        "[1].hbm: the plan does not fit rank 1 by 12.",
    ),
    ((*PLACED, "rank"), 2, "tables[0].shards[1].rank: rank 2 is out of range"),
    (
        (*PLACED, "offset", 0),
        499,
        "shards: the shards of sparse.users overlap at [499, 0]",
    ),
    ((*PLACED, "size", 0), -1, "tables[0].shards[1].size[0]: must not be negative"),
    ((*PLACED, "rnak"), 1, "tables[0].shards[1].rnak: unknown field"),
    (PLACED, GONE, "the shards of sparse.users leave a gap at [500, 0]"),
    (("tables", 1), GONE, "tables: the plan lacks sparse.items"),
    (("format",), "plan/2", "format: this release reads only plan/1"),
]


def with_value(document, path, value):
    document = parent = copy.deepcopy(document)
    for step in path[:-1]:
        parent = parent[step]
    if value is GONE:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    return document


@pytest.mark.parametrize(
    ("which", "path", "value", "message"),
    [(0, *case) for case in CONTEXTS] + [(1, *case) for case in PLANS],
)
def test_a_bad_field(cli, tmp_path, save, small, small_plan, which, path, value, message):
    documents = [small, small_plan]
    documents[which] = with_value(documents[which], path, value)
    files = [save(document) for document in documents]
    done = cli("put", *files, status=2)
    assert done.stderr.startswith(f"plankey: {files[which]}: ") and message in done.stderr
    assert done.stdout == "" and not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "it is empty"),
        (b'{"a": [1,\n 2 3]}', "a[1]: malformed JSON at line 2, column 4"),
        (b'{"a": {"b": 1, "c": 2, "b": 1}}', "a.b: repeated key (line 1"),
        (b'{"a": 1} {"a": 1}', "end of file expected"),
        (b'{"a": "caf\xe9"}', "convert it with iconv -f WINDOWS-1252 -t UTF-8"),
        (b'{"a": "\\ud800"}', "invalid Unicode"),
        (b'{"a": -NaN}', "a: malformed JSON"),
        (b'{"a": 012345678901234567890}', "a: malformed JSON"),
        (b"[" + b"9" * 4301 + b"]", "[0]: a number of over 4300 digits"),
        (b"[" * 33 + b"]" * 33, "nested deeper than 32 levels"),
        (b"planner:\n  name: greedy\n", "not JSON"),
        (b"# Settings\n---\nplanner: {}\n", "not JSON"),
        (b'# Settings\n\n[planner]\nname = "greedy"\n', "not JSON"),
        (b'[[tables]]\nfqn = "a"\n', "not JSON"),
        (b"%YAML 1.2\n---\n", "not JSON"),
        (b"true_size = 1\n", "not JSON"),
        (b"\x82\xa1a\x01\xa1a\x02", "a: repeated key"),
        (b"\xdd\xff\xff\xff\xff", "byte 0: a msgpack value declares more"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_malformed_file(cli, data, message):
    assert message in cli("key", "--value", "-", stdin=data, status=2).stderr


def test_files_that_cannot_be_read(cli, tmp_path):
    assert "absent.json: cannot open it: No such file" in cli("key", "absent.json", status=2).stderr
    assert "Is a directory" in cli("key", tmp_path, status=2).stderr
    assert "a context is a map, not an array" in cli("key", "-", stdin="[]", status=2).stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_text_is_utf_8_or_is_told_how_to_become_it(cli, tmp_path, save, small, encoding, mark):
    small["planner"]["note"] = "café 表 😀"
    text = json.dumps(small, indent="\t", ensure_ascii=False).replace("\n", "\r\n") + "\r\n"
    path = tmp_path / "Saved Copy.JSON"
    path.write_bytes((mark + text).encode(encoding))
    if encoding != "utf-8":
        advice = cli("key", path, status=2).stderr.partition("must be UTF-8: convert it with ")[2]
        path.write_bytes(subprocess.check_output([*advice.split(), path]))
    assert cli("key", path).stdout == cli("key", save(small)).stdout


def test_spellings_of_an_integer(cli, save, small, small_plan):
    small["topology"]["devices"][0]["hbm"] = 80_000_000_000
    text = json.dumps(small).replace("80000000000", "8e10").replace(": 512,", ": 512.0,")
    assert "8e10" in text and "512.0" in text
    assert cli("key", "-", stdin=text).stdout == cli("key", save(small)).stdout
    cli("put", save(small), "-", stdin=json.dumps(small_plan).replace("128000", "1.28E+5"))
    assert json.loads(cli("get", save(small)).stdout) == small_plan


def test_numbers_beyond_jansson_keep_their_places(cli):
    value = {"NaN": [True, 2**64 - 1, "Infinity", None, float("-inf"), {"z": -(2**63), "a": 1e300}]}
    packed = cli("key", "--value", "-", stdin=msgpack.packb(value)).stdout
    assert cli("key", "--value", "-", stdin=json.dumps(value)).stdout == packed


def test_the_format_is_told_by_option_then_ending_then_content(cli, tmp_path, save, small):
    expected = cli("key", save(small)).stdout
    for name in ("a.msgpack", "a", "a.json"):
        (tmp_path / name).write_bytes(msgpack.packb(small))
    assert (
        cli("key", tmp_path / "a.msgpack").stdout == cli("key", tmp_path / "a").stdout == expected
    )
    assert cli("key", tmp_path / "a.json", "--format", "msgpack").stdout == expected
    cli("key", tmp_path / "a.json", status=2)


def test_ten_thousand_tables_on_sixteen_thousand_ranks(cli, save, small):
    ranks, tables = 16_385, 10_001
    small["topology"].update(world_size=ranks, devices=small["topology"]["devices"][:1] * ranks)
    small["reservation"]["available"] = small["reservation"]["available"][:1] * ranks
    small["tables"] = [{"fqn": f"t{i}", "shape": [ranks, 8]} for i in range(tables)]
    small["search_space"] = []
    storage = {"hbm": 1, "ddr": 0, "ssd": 0}
    whole = [{"rank": 0, "size": [ranks, 8], "offset": [0, 0], "storage": storage}]
    rows = [{"rank": r, "size": [1, 8], "offset": [r, 0], "storage": storage} for r in range(ranks)]
    plan = {
        "tables": [
            {
                "fqn": f"t{i}",
                "sharding_type": "a",
                "compute_kernel": "b",
                "shards": whole if i else rows,
            }
            for i in range(tables)
        ]
    }
    key = cli("put", save(small), save(plan)).stdout.strip()
    assert json.loads(cli("get", key).stdout) == plan


def oversized(kind, small, path):
    pack = (lambda value: json.dumps(value).encode()) if "JSON" in kind else msgpack.packb
    if kind == "bytes":
        with path.open("wb") as file:
            file.truncate(2**29 + 1)
    elif kind == "depth":
        path.write_bytes(b"[" * 50_000_000)
    elif "tables" in kind:
        small["tables"] = small["tables"][:1] * (2**20 + 1)
        path.write_bytes(pack(small))
    else:
        small["topology"]["devices"] = small["topology"]["devices"][:1] * (2**20 + 1)
        small["topology"]["world_size"] = 2**20 + 1
        path.write_bytes(pack(small))
    return path


def test_a_plain_value_has_no_limit_on_tables(cli):
    value = {"tables": [0] * (2**20 + 1)}
    assert cli(
        "encode", "--value", "-", stdin=json.dumps(value), text=False
    ).stdout == msgpack.packb(value)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("bytes", "512 MiB"),
        ("depth", "32 levels"),
        ("tables", "1048576"),
        ("ranks", "1048576"),
        ("JSON tables", "tables: over the limit of 1048576 items"),
        ("JSON ranks", "topology.devices: over the limit of 1048576 items"),
    ],
)
@pytest.mark.unsanitized
def test_input_past_a_limit_is_refused_within_1_gib(executable, tmp_path, small, kind, message):
    done = subprocess.run(
        [executable, "key", oversized(kind, small, tmp_path / "input")],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2 and message in done.stderr


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "item", ['{"a": [1, "b"]}', "{}", "1", '"' + "x" * 1_000_000 + '"'], ids=len
)
def test_json_under_any_memory_limit_is_read_or_refused(executable, tmp_path, item):
    path = tmp_path / "large.json"
    path.write_text("[" + ",".join([item] * max(3, 600_000 // len(item))) + "]")
    seen = set()
    for mib in (16, 20, 24, 28, 32, 48, 64, 1024):
        done = subprocess.run(
            [executable, "key", "--value", path],
            preexec_fn=lambda limit=mib << 20: resource.setrlimit(
                resource.RLIMIT_AS, (limit, limit)
            ),
            capture_output=True,
            text=True,
        )
        seen.add((done.returncode, done.stdout, done.stderr))
    assert seen == {(0, done.stdout, ""), (2, "", f"plankey: {path}: out of memory\n")}
