"""plankey fingerprint, on files that the safetensors library wrote and on damaged ones."""

import json
import struct

import pytest
import torch
from safetensors.torch import load_file, save, save_file

from plankey.torch import Fingerprint, fingerprint

DTYPES = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64
complex64 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu
float4_e2m1fn_x2"""


@pytest.fixture(scope="module")
def state():
    torch.manual_seed(0)
    every_dtype = {
        name: torch.randint(0, 2, (3, 16), dtype=torch.uint8).view(getattr(torch, name))
        for name in DTYPES.split()
    }
    return {
        **every_dtype,
        "longer than a chunk": torch.randn(300, 701),
        "scalar": torch.tensor(2.5),
        "empty": torch.empty(0, 4),
        'größe "\x1b[2J': torch.ones(1),
    }


def test_it_prints_what_python_gives(cli, state, tmp_path):
    save_file(state, tmp_path / "model.safetensors", metadata={"format": "pt"})
    expected = fingerprint(state)
    assert fingerprint(load_file(tmp_path / "model.safetensors")) == expected
    assert cli("fingerprint", tmp_path / "model.safetensors").stdout == f"{expected.hex()}\n"
    assert cli("fingerprint", "-", stdin=save(state)).stdout == f"{expected.hex()}\n"

    printed = cli("fingerprint", "--json", tmp_path / "model.safetensors").stdout
    assert "\x1b" not in printed
    (tmp_path / "printed.json").write_text(printed)
    assert Fingerprint.load(tmp_path / "printed.json").tensors == expected.tensors
    expected.save(tmp_path / "saved.json")
    assert json.loads((tmp_path / "saved.json").read_text()) == json.loads(printed)


def test_the_split_into_files_does_not_matter(cli, state, tmp_path):
    paths = [tmp_path / f"model-{i}.safetensors" for i in range(3)]
    for i, path in enumerate(paths):
        save_file(dict(list(state.items())[i::2] if i < 2 else []), path)
    for order in paths, paths[::-1]:
        assert cli("fingerprint", *order).stdout.strip() == fingerprint(state).hex()


def test_saved_fingerprints_show_which_tensor_differs(cli, tmp_path):
    for name, bias in ("a", 0.0), ("b", -0.0):
        data = save({"weight": torch.ones(2), "bias": torch.tensor(bias)})
        (tmp_path / name).write_text(cli("fingerprint", "--json", "-", stdin=data).stdout)
    report = cli("diff", "--value", tmp_path / "a", tmp_path / "b", status=1).stdout
    assert "tensors.bias.digest" in report
    assert "weight" not in report
    changes = Fingerprint.load(tmp_path / "a").diff(Fingerprint.load(tmp_path / "b"))
    assert [change.path for change in changes] == ["bias.digest"]


def test_diff_compares_models_by_tensor(cli, tmp_path):
    same = {"same": torch.ones(2)}
    a = same | {"bits": torch.tensor(0.0), "type": torch.ones(1), "gone": torch.ones(3)}
    b = same | {"bits": torch.tensor(-0.0), "type": torch.ones(1).half(), "\x1b": torch.ones(3)}
    first, folder, saved = tmp_path / "first", tmp_path / "folder", tmp_path / "saved.JSON"
    folder.mkdir()
    save_file(a, first)  # with no ending, as a download cache names it
    save_file(b, folder / "model.safetensors")
    fingerprint(a).save(saved)
    old, new = ({k: v[:12] for k, v in fingerprint(side).tensors.items()} for side in (a, b))
    for side in first, saved:
        assert cli("diff", side, folder, status=1).stdout.splitlines() == [
            "1 of 3 shared tensors agree",
            '["\\u001b"]: added float32 [3] ' + new["\x1b"],
            f"bits: float32 [] {old['bits']} -> float32 [] {new['bits']}",
            f"gone: removed float32 [3] {old['gone']}",
            f"type: float32 [1] {old['type']} -> float16 [1] {new['type']}",
        ]
        assert cli("diff", first, side).stdout == ""
    report = json.loads(cli("diff", "--json", first, folder, status=1).stdout)
    assert not report["equal"] and len(report["changes"]) == 4

    saved.write_text(saved.read_text().replace('"gone"', '"edited"'))
    assert "do not add up to its digest" in cli("diff", saved, folder, status=2).stderr
    saved.write_text("[]")
    assert "only with a model or a saved fingerprint" in cli("diff", first, saved, status=2).stderr
    assert "No such file" in cli("diff", first, tmp_path / "absent", status=2).stderr


def test_a_tensor_in_two_files_is_refused(cli, tmp_path):
    first, second = tmp_path / "a.safetensors", tmp_path / "b.safetensors"
    save_file({"w": torch.ones(1)}, first)
    save_file({"v": torch.ones(1), "w": torch.ones(1)}, second)
    done = cli("fingerprint", first, second, status=2)
    assert done.stderr == f"plankey: {second}: w: this tensor is also in {first}\n"


def pack(header, data=bytes(8)):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(start=0, end=8, **fields):
    return {"dtype": "F32", "shape": [2], "data_offsets": [start, end], **fields}


GOOD = pack({"w": entry()})
HUGE = {"w": entry(end=1 << 62, shape=[1 << 60])}

DAMAGED = [
    (b"", "truncated: it has 0 bytes, and needs 8"),
    (GOOD[:20], f"truncated: it has 20 bytes, and needs {len(GOOD) - 8}"),
    (GOOD[:-1], f"truncated: it has {len(GOOD) - 1} bytes, and needs {len(GOOD)}"),
    (pack(HUGE), "truncated"),
    (GOOD + b"\0", f"past its last tensor, which ends at byte {len(GOOD)}"),
    (b"\xff" * 9, "over the limit of 100 MB"),
    (b"PK\3\4\0\0\x08\x08", "such as torch.save writes"),
    (b"version https://", "Git LFS pointer"),
    (b'{"weight_map": {}}', "name the .safetensors files"),
    (pack(b""), "not valid JSON"),
    (pack(b'{"w": }'), "byte 15: the header is not valid JSON"),
    (pack(b'{"\xff": 1}'), "not valid JSON"),
    (pack(b'{"w": {}, "w": {}}'), "duplicate"),
    (pack(b"[" * 100_000), "not valid JSON"),
    (pack([]), "not a JSON object"),
    (pack({"w": 1}), "w: expected an object"),
    (pack({"w": entry(dtype=None)}), "w.dtype: expected a string"),
    (pack({"w": entry(dtype="F6_E2M3")}), 'w.dtype: "F6_E2M3" is not supported'),
    (pack({"w": entry(shape=[-2])}), "w.shape: expected"),
    (pack({"w": entry(shape=[2.0])}), "w.shape: expected"),
    (pack({"w": entry(shape=[1] * 65)}), "w.shape: expected up to 64"),
    (pack({"w": entry(shape=[1 << 40] * 2)}), "w: the shape is over the limit"),
    (pack({"w": entry(dtype="F4", shape=[16, 1])}), "must be even"),
    (pack({"w": entry(shape=[3])}), "w: its dtype and shape take 12 bytes, but its data_offsets"),
    (pack({"w": entry(8, 0)}), "w.data_offsets: expected [start, end]"),
    (pack({"w": entry(data_offsets=[0, 8, 8])}), "w.data_offsets: expected [start, end]"),
    (pack({"w": entry(4, 12)}, bytes(12)), "w: the 4 bytes before its data belong to no tensor"),
    (pack({"v": entry(), "w": entry(4, 12)}, bytes(12)), 'w: its data overlaps that of "v"'),
]


@pytest.mark.parametrize(("data", "cause"), DAMAGED, ids=[cause for _, cause in DAMAGED])
def test_a_damaged_file_exits_2_with_the_cause(cli, tmp_path, data, cause):
    path = tmp_path / "model.safetensors"
    path.write_bytes(data)
    for operand, name in (path, path), ("-", "standard input"):
        done = cli("fingerprint", operand, stdin=data, status=2)
        assert done.stderr.startswith(f"plankey: {name}: ")
        assert cause in done.stderr
        assert done.stdout == ""


def test_what_is_not_a_file(cli, tmp_path):
    assert "No such file" in cli("fingerprint", tmp_path / "absent", status=2).stderr
    assert "holds no .safetensors file" in cli("fingerprint", tmp_path, status=2).stderr
    assert "usage" in cli("fingerprint", status=2).stderr
