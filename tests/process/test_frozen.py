"""What a release promised: the vectors, a version-1 cache and the exported symbols."""

import hashlib
import json
import re
import shutil
import subprocess
from pathlib import Path

import msgpack
import pytest
import reference

VECTORS = Path(__file__).parent.parent / "vectors"
SMALL_KEY = json.loads((VECTORS / "contexts.json").read_text())[0]["key"]


def rows(name):
    return json.loads((VECTORS / name).read_text())


def to_reference(value):
    """What another msgpack library read, as the reference's values."""
    if isinstance(value, msgpack.ExtType):
        return int.from_bytes(value.data, "big") * {3: 1, 4: -1}[value.code]
    if isinstance(value, reference.Map):
        return reference.Map([(to_reference(k), to_reference(v)) for k, v in value.pairs])
    if not isinstance(value, list):
        return value
    if value[:1] == [msgpack.ExtType(1, b"\0")]:
        return reference.Set(to_reference(value[1:]))
    if value[:1] == [msgpack.ExtType(2, b"\0")]:
        return reference.Record(value[1], to_reference(value[2]))
    return [to_reference(item) for item in value]


def test_values_agree_with_the_command_and_the_reference(cli):
    for row in rows("values.json"):
        loose, canonical = bytes.fromhex(row["msgpack"]), bytes.fromhex(row["canonical"])
        assert hashlib.sha256(canonical).hexdigest() == row["key"]
        for data in (loose, canonical):
            value = msgpack.unpackb(data, strict_map_key=False, object_pairs_hook=reference.Map)
            assert reference.encode(to_reference(value)) == canonical, row["name"]
        encoded = cli("encode", "--value", "--format=msgpack", "-", stdin=loose, text=False)
        assert encoded.stdout == canonical, row["name"]
        if "json" in row:
            assert cli("key", "--value", "-", stdin=row["json"]).stdout.strip() == row["key"]


@pytest.mark.parametrize("row", rows("long-values.json"), ids="{0[type]}-{0[length]}".format)
def test_long_values(cli, row):
    n = row["length"]
    value = {
        "string": "a" * n,
        "bytes": b"a" * n,
        "array": list(range(n)),
        "map": dict.fromkeys(reversed(range(n))),
    }[row["type"]]
    assert reference.key(value) == row["key"]
    assert cli("key", "--value", "-", stdin=msgpack.packb(value)).stdout.strip() == row["key"]


@pytest.mark.parametrize(
    "row", rows("contexts.json") + rows("general-contexts.json"), ids=lambda row: row["file"]
)
def test_contexts_agree_with_the_command_and_the_reference(cli, row):
    path = VECTORS.parent / row["file"]
    encoded = cli("encode", path, text=False).stdout
    assert encoded == reference.encode(reference.reduce_context(json.loads(path.read_text())))
    assert encoded.hex() == row.get("canonical", encoded.hex())
    assert hashlib.sha256(encoded).hexdigest() == row["key"] == cli("key", path).stdout.strip()
    assert cli("key", "-", stdin=encoded).stdout.strip() == row["key"]
    assert int(cli("key", path, "--int").stdout) == int(row["key"], 16)


def test_a_version_1_cache_opens_whole(cli, tmp_path, save, small, small_plan):
    shutil.copytree(VECTORS / "cache-v1", tmp_path / "cache")
    stats = json.loads(cli("stats", "--json").stdout)
    assert (stats["entries"], stats["hits"], stats["misses"]) == (1, 1, 1)
    assert json.loads(cli("verify", "--json").stdout)["whole"] == 2
    slots = json.loads(cli("show", SMALL_KEY, "--json").stdout)["slots"]
    assert [slot["label"] for slot in slots] == ["fills rank 0 exactly", "one byte short"]
    assert [slot["ranks"][0]["available"]["hbm"] for slot in slots] == [72733949952, 72733949951]
    assert json.loads(cli("get", save(small)).stdout) == slots[0]["plan"] != small_plan

    signed = {"PLANKEY_SECRET": "the-frozen-vectors-secret"}
    assert json.loads(cli("get", save(small), env=signed).stdout) == small_plan
    small["reservation"]["available"][0]["hbm"] -= 1
    assert json.loads(cli("get", save(small)).stdout) == small_plan
    small["batch_size"] = 1024
    assert "batch_size: 512 -> 1024" in cli("explain", save(small), status=1).stdout


def test_new_entries_have_the_frozen_layout(cli, tmp_path, save, small, small_plan):
    cli("put", save(small), save(small_plan))
    name = f"plankey-v1/{SMALL_KEY[:2]}/{SMALL_KEY}"

    def parse(path):
        data = path.read_bytes()
        header, payload = (int.from_bytes(data[at : at + 4], "big") for at in (8, 12))
        assert data[:8] == b"PLANKEY\x01" and len(data) == 16 + header + payload + 16
        return msgpack.unpackb(data[16 : 16 + header]), data[16 + header : -16]

    header, payload = parse(tmp_path / f"cache/{name}.0")
    frozen_header, frozen_payload = parse(VECTORS / f"cache-v1/{name}.1")
    assert payload == frozen_payload == reference.encode({**small_plan, "format": "plan/1"})
    assert all(header[field] == frozen_header[field] for field in ("key", "kind"))
    (card,) = (tmp_path / "cache").glob("plankey-v1/near-*/*")
    group, sketch = header["card"][:7].decode(), header["card"][7:].decode()
    assert (card.parent.name, card.name) == (f"near-{group}", f"{SMALL_KEY}.{sketch}")
    hbm, ddr, ssd = small["reservation"]["available"][0].values()
    assert msgpack.unpackb(header["limits"]) == [2, hbm, 2, ddr - hbm, 2, ssd - ddr]
    context = f"{name}.0.context"
    assert parse(tmp_path / "cache" / context)[1] == parse(VECTORS / "cache-v1" / context)[1]


def test_the_library_exports_the_declared_symbols_and_no_other(root, executable):
    library = executable.parent / "libplankey.so"
    listing = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    exported = sorted(line.split()[-1] for line in listing.splitlines())
    headers = "".join(path.read_text() for path in (root / "include/plankey").glob("*.h"))
    assert exported == sorted(re.findall(r"^PLANKEY_API [^(]*?(\w+)\(", headers, re.MULTILINE))
    assert b"[libplankey.so.1]" in subprocess.check_output(["readelf", "-d", library])
