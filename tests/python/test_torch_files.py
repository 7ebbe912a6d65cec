"""Models as they are published: a safetensors file, an index or a folder."""

import json
import os
import re
import shutil
import struct

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file, save_model
from torch import nn

from plankey import InvalidError
from plankey.torch import compare, fingerprint

INDEX = "model.safetensors.index.json"
FIRST, SECOND = (f"model-0000{number}-of-00002.safetensors" for number in (1, 2))


def gpt2():
    config = transformers.GPT2Config(vocab_size=50, n_positions=8, n_embd=8, n_layer=1, n_head=2)
    return transformers.GPT2LMHeadModel(config), {"lm_head.weight": "transformer.wte.weight"}


def t5():
    config = transformers.T5Config(vocab_size=50, d_model=8, d_kv=4, d_ff=8, num_layers=1)
    tied = ["encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "lm_head.weight"]
    return transformers.T5ForConditionalGeneration(config), dict.fromkeys(tied, "shared.weight")


def bert():
    sizes = {"hidden_size": 12, "intermediate_size": 8, "max_position_embeddings": 8}
    config = transformers.BertConfig(vocab_size=50, num_hidden_layers=1, **sizes)
    return transformers.BertModel(config), {}


@pytest.mark.parametrize("shard_size", ["1GB", "3KB"])
@pytest.mark.parametrize("make", [gpt2, t5, bert])
def test_a_model_equals_what_transformers_saved(cli, tmp_path, make, shard_size):
    model, tied = make()
    model.save_pretrained(tmp_path, max_shard_size=shard_size)
    entry = tmp_path / ("model.safetensors" if shard_size == "1GB" else INDEX)
    saved = fingerprint({k: v for k, v in model.state_dict().items() if k not in tied})
    for path in tmp_path, str(entry):
        for result in compare(model, path), compare(path, model.state_dict()):
            assert result and result.tied == tied
        assert fingerprint(path) == saved
        assert cli("fingerprint", path).stdout.strip() == saved.hex()
    assert cli("fingerprint", *tmp_path.glob("*.safetensors")).stdout.strip() == saved.hex()
    assert ("may be a tied weight" in str(fingerprint(model).diff(saved))) == bool(tied)


def test_the_report_names_ties_and_what_only_the_file_has(tmp_path):
    model, _ = gpt2()
    model.save_pretrained(tmp_path)
    path = tmp_path / "older.safetensors"
    state = load_file(tmp_path / "model.safetensors")
    save_file({**state, "mask": torch.ones(2, dtype=torch.bool)}, path)
    assert str(compare(model, path)).splitlines() == [
        "every shared tensor agrees (16 in all)",
        '["lm_head.weight"]: tied to ["transformer.wte.weight"]',
        "mask: only in the file",
    ]
    assert compare(model, state)
    with torch.no_grad():
        model.lm_head.weight[7, 3] += 1
    result = compare(model, path)
    assert result.different["transformer.wte.weight"].index == (7, 3)
    assert "agrees" not in str(result)


def test_only_shared_memory_is_a_tie(tmp_path):
    model, memory = nn.Module(), torch.arange(8.0)
    for name, tensor in {"a": memory, "b": memory[4:].view(2, 2), "c": memory[:2]}.items():
        model.register_buffer(name, tensor)
    path = tmp_path / "model.safetensors"
    save_model(model, path)
    assert compare(model, path).tied == {"b": "a", "c": "a"}
    assert compare({"a": memory, "copy": memory.clone()}, path).missing == ["copy"]
    save_file({"a": memory[:4]}, path)
    assert compare({"a": memory[:4], "next": memory[3:7]}, path).missing == ["next"]
    other = nn.Module()
    other.register_buffer("a", memory)
    assert compare(model, other).missing == ["b", "c"]


def test_large_misaligned_and_empty_tensors(tmp_path):
    torch.manual_seed(0)
    state = {"byte": torch.ones(1, dtype=torch.uint8), "empty": torch.ones(0, 2)}
    state |= {"large": torch.randn(1100, 2111), "scalar": torch.tensor(2.0)}
    header, data = {}, b""
    for name, tensor in state.items():
        ends = [len(data), len(data := data + tensor.numpy().tobytes())]
        dtype = "U8" if name == "byte" else "F32"
        header[name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": ends}
    text = json.dumps(header).encode().ljust(512)
    path = tmp_path / os.fsdecode(b"\xff")
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    assert fingerprint(path) == fingerprint(state)
    assert compare(path, state) and compare(path, path)
    state["large"][1099, 5] += 1
    assert compare(path, state).different["large"].index == (1099, 5)


STATE = {"a": torch.ones(2), "b": torch.zeros(3)}


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    save_file({"a": STATE["a"]}, folder / FIRST)
    save_file({"b": STATE["b"]}, folder / SECOND)
    (folder / INDEX).write_text(json.dumps({"weight_map": {"a": FIRST, "b": SECOND}}))
    return folder


@pytest.fixture
def refused(cli):
    def check(path, cause):
        for call in fingerprint, lambda path: compare(STATE, path):
            with pytest.raises(InvalidError, match=re.escape(cause)):
                call(path)
        assert cause in cli("fingerprint", path, status=2).stderr

    return check


def test_a_part_of_a_model_is_an_error(cli, folder, refused):
    refused(folder / FIRST, f"only a part of a model, which also needs {SECOND}")
    alone = cli("fingerprint", "-", stdin=(folder / FIRST).read_bytes())
    assert alone.stdout.strip() == fingerprint({"a": STATE["a"]}).hex()
    (folder / FIRST).unlink()
    for path in folder, folder / INDEX:
        refused(path, f"it lists {FIRST}, which is not there")
    (folder / INDEX).unlink()
    for path in folder, folder / SECOND:
        refused(path, f"which also needs {FIRST}")


def test_an_index_tells_of_parts_whatever_their_names(folder, refused):
    (folder / FIRST).rename(folder / "x.safetensors")
    (folder / INDEX).write_text(json.dumps({"weight_map": {"a": "./x.safetensors", "b": SECOND}}))
    assert fingerprint(folder) == fingerprint(STATE)
    refused(folder / "x.safetensors", f"which also needs {SECOND}")
    (folder / INDEX).write_text("damaged")
    assert fingerprint(folder / "x.safetensors") == fingerprint({"a": STATE["a"]})


@pytest.mark.parametrize(
    "name",
    [
        "model-{:05}-of-000011.safetensors",
        "model-{}-of-11.safetensors",
        "model-{:02}-of-11.safetensors",
        "best-of-n-{:05}-of-00011.fp16.safetensors",
    ],
)
def test_files_are_numbered_in_many_ways(tmp_path, refused, name):
    state = {str(number): torch.ones(1) for number in range(1, 12)}
    for key, tensor in state.items():
        save_file({key: tensor}, tmp_path / name.format(int(key)))
    assert fingerprint(tmp_path) == fingerprint(state)
    (tmp_path / name.format(10)).unlink()
    refused(tmp_path, f"which also needs {name.format(10)}")


@pytest.mark.parametrize("total", [1, 2])
def test_parts_may_count_from_zero(folder, total):
    (folder / INDEX).unlink()
    for number, name in enumerate([FIRST, SECOND]):
        (folder / name).rename(folder / f"m-0000{number}-of-0000{total}.safetensors")
    assert fingerprint(folder) == fingerprint(STATE)


@pytest.mark.parametrize(
    ("index", "cause"),
    [
        ({"weight_map": {"a": FIRST, "c": SECOND}}, "c: the index lists this tensor, but the file"),
        ({"weight_map": {"a": f"../model/{FIRST}"}}, "is not a file in the index's folder"),
        ({"weight_map": {"a": "/absent"}}, "is not a file in the index's folder"),
        ({"weight_map": {"a": 1}}, "weight_map.a: expected the name of a file, not an integer"),
        ({"weight_map": {}}, "it lists no tensors"),
        (["weight_map", {"a": FIRST}], 'it lacks the object "weight_map"'),
    ],
)
def test_a_bad_index(folder, refused, index, cause):
    (folder / INDEX).write_text(json.dumps(index))
    refused(folder, cause)


def test_an_index_as_windows_saves_it(folder):
    (folder / INDEX).write_text((folder / INDEX).read_text() + "\r\n", encoding="utf-8-sig")
    assert fingerprint(folder) == fingerprint(STATE)


def test_what_a_folder_holds_beside_the_model(cli, folder, refused):
    (folder / f"._{FIRST}").write_text("from macOS")
    assert cli("fingerprint", folder).stderr == ""
    (folder / "2_Dense").mkdir()
    save_file(STATE, other := folder / "2_Dense/model.safetensors")
    with pytest.warns(RuntimeWarning, match="2_Dense/model.safetensors is left out"):
        assert compare(STATE, folder)
    other = other.rename(folder / "consolidated.safetensors")
    assert "consolidated.safetensors is left out" in cli("fingerprint", folder).stderr
    other.rename(folder / "model.safetensors")
    refused(folder, f"it holds both model.safetensors and {INDEX}")
    shutil.copy(folder / INDEX, folder / "model.safetensors.index.fp16.json")
    refused(folder, f"it holds both model.safetensors.index.fp16.json and {INDEX}")
    assert fingerprint(folder / INDEX) == fingerprint(folder / "model.safetensors")
    refused(folder / "2_Dense", "holds no .safetensors file")
    refused(folder / "absent", "No such file")


def test_a_wrappers_prefix_in_a_file_is_unwrapped(tmp_path):
    path = tmp_path / "model.safetensors"
    save_file({f"module._orig_mod.{name}": tensor for name, tensor in STATE.items()}, path)
    assert "pass unwrap=True" in str(compare(STATE, path))
    assert compare(STATE, path, unwrap=True)
    assert fingerprint(path, unwrap=True) == fingerprint(STATE)
    save_file({"module.a": STATE["a"], "b": STATE["b"]}, path)
    assert compare(STATE, path, unwrap=True).extra == ["module.a"]
    save_file({"_orig_mod.a": STATE["a"], "a": STATE["b"]}, path)
    with pytest.raises(InvalidError, match="a: two entries have this name"):
        fingerprint(path, unwrap=True)


def test_what_transformers_renames_is_said_once_for_each_pattern(cli, tmp_path):
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "image_size": 16, "patch_size": 8}
    model = transformers.Dinov2Model(transformers.Dinov2Config(num_hidden_layers=3, **sizes))
    model.save_pretrained(tmp_path / "published")
    save_file(model.state_dict(), live := tmp_path / "live.safetensors")
    result = compare(model, tmp_path / "published")
    assert result.missing and [*sorted(result.renamed)] == sorted(result.missing)
    lines = str(result).splitlines()[1:]
    assert len(lines) == 4 and all(line.startswith("6 are equal under other") for line in lines)
    assert cli("diff", live, tmp_path / "published", status=1).stdout.splitlines()[1:] == lines
    report = json.loads(cli("diff", "--json", live, tmp_path / "published", status=1).stdout)
    assert {pair["a"]: pair["b"] for pair in report["renamed"]} == result.renamed


def test_two_whole_models_in_a_folder_with_no_index(folder, refused):
    (folder / INDEX).unlink()
    save_file({"c": torch.ones(5)}, folder / "consolidated.safetensors")
    refused(folder, f"it holds both consolidated.safetensors and {FIRST}")
    shutil.rmtree(folder)
    folder.mkdir()

    def save(file, prefix):
        save_file({f"{prefix}.{size}": torch.ones(size) for size in (1, 2, 3)}, folder / file)

    save("first.safetensors", "layer.9")
    save("second.safetensors", "layer.10")
    assert len(fingerprint(folder).tensors) == 6
    save("second.safetensors", "block.9")
    refused(folder, "it holds both first.safetensors and second.safetensors")


def test_metadata_may_hold_nul(tmp_path):
    save_file(STATE, tmp_path / "model.safetensors", {"note": "a\0b"})
    assert fingerprint(tmp_path) == fingerprint(STATE)
