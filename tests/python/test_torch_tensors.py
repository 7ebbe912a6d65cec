"""plankey.torch in one process: keys of tensors, hash_model and fingerprints."""

import hashlib
import json
import math
import os
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import tensor_reference as reference
import torch
from torch import nn

import plankey
from plankey._torch_reader import contents
from plankey.torch import Fingerprint, fingerprint, hash_gradient, hash_model

pytestmark = pytest.mark.filterwarnings("ignore:.*(beta state|prototype|experimental|deprecated)")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def vectors(root):
    return json.loads((root / "tests/vectors/tensors.json").read_text())


def contents_of(vector):
    modulus = 2 if vector["dtype"] == "bool" else 251
    return bytes(i % modulus for i in range(1, vector["bytes"] + 1))


def tensor_of(vector):
    data = torch.tensor(np.frombuffer(contents_of(vector) + bytes(16), np.uint8))
    return data[: vector["bytes"]].view(getattr(torch, vector["dtype"])).view(vector["shape"])


def raw(tensor):
    return tensor.detach().contiguous().flatten().view(torch.uint8).numpy().tobytes()


def holding(tensor):
    module = nn.Module()
    module.register_buffer("w", tensor)
    return module


def digests(tensor):
    module = holding(tensor)
    return (
        plankey.key(tensor),
        fingerprint(module),
        hash_model(module),
        hash_model(module, "xxh3_128"),
    )


def test_the_reference_gives_the_vectors(vectors):
    named = {}
    for vector in vectors["tensors"]:
        dtype, shape, contents = vector["dtype"], vector["shape"], contents_of(vector)
        total = reference.block_sum(contents)
        named[vector["name"]] = dtype, shape, total
        assert total.hex() == vector["sum"]
        assert reference.digest(dtype, shape, total) == vector["digest"]
        for algorithm, field in (reference.sha256, "key"), (reference.xxh3_128, "xxh3_128"):
            assert reference.record_digest(dtype, shape, contents, algorithm) == vector[field]
    assert reference.fingerprint(named) == vectors["all"]
    assert reference.fingerprint({}) == vectors["none"]


def test_tensors_give_the_vectors(vectors):
    known = [vector for vector in vectors["tensors"] if hasattr(torch, vector["dtype"])]
    state = {vector["name"]: tensor_of(vector) for vector in known}
    for vector in known:
        assert plankey.key(state[vector["name"]]).hex() == vector["key"]
    found = fingerprint(state)
    assert found.tensors == {vector["name"]: vector["digest"] for vector in known}
    if torch.__version__ >= "2.8":  # Earlier releases lack some of the dtypes.
        assert found.hex() == str(found) == vectors["all"]
    assert fingerprint({}).hex() == vectors["none"]


def test_arrays_tensors_and_parameters_have_one_key():
    array = np.arange(12, dtype=np.float32).reshape(3, 4).T
    tensor = torch.tensor(array)
    assert plankey.key(array) == plankey.key(tensor) == plankey.key(nn.Parameter(tensor))


def test_the_forms_of_sizes_dtypes_and_devices():
    value = [torch.Size([2, 3]), torch.bfloat16, torch.device("cuda", 1)]
    assert plankey.decode(plankey.encode(value)) == [
        [2, 3],
        plankey.Record("torch.dtype", "bfloat16"),
        plankey.Record("torch.device", "cuda:1"),
    ]


def test_a_subclass_has_no_key_since_it_may_hold_more():
    class Scaled(torch.Tensor):
        pass

    scaled = torch.ones(2).as_subclass(Scaled)
    with pytest.raises(plankey.InvalidError, match="no canonical form"):
        plankey.key(scaled)
    assert fingerprint({"w": scaled}) == fingerprint({"w": torch.ones(2)})


def test_the_same_bytes_under_another_shape_dtype_or_name_differ():
    base = torch.randn(4, 6).half()
    states = [
        {"w": base},
        {"v": base},
        {"w": base.view(6, 4)},
        {"w": base.view(torch.bfloat16)},
        {"w": base, "x": torch.empty(0)},
        {"w": base.t()},
        {"w": base[:2], "x": base[2:]},
        {"x": base[:2], "w": base[2:]},
    ]
    assert len(set(map(fingerprint, states))) == len(set(map(plankey.key, states))) == len(states)


def sparse_with_repeats():
    indices = torch.randint(0, 9, (1, 200)) * 7
    return torch.sparse_coo_tensor(indices, torch.randn(200, 5), (70, 5), check_invariants=True)


def mostly_zeros():
    return torch.randn(6, 40).relu()


VIEWS = {
    "transposed": lambda: torch.randn(30, 70).t(),
    "sliced": lambda: torch.randn(9, 40, 50)[1::2, 3:, 5:45],
    "channels last": lambda: torch.randn(4, 8, 3, 3).to(memory_format=torch.channels_last),
    "expanded": lambda: torch.randn(5, 1).expand(3, 5, 40),
    "scalar": lambda: torch.randn(5)[3],
    "empty": lambda: torch.randn(0, 5).t(),
    "conjugate": lambda: torch.randn(7, 90, dtype=torch.complex64).conj(),
    "negative": lambda: torch.randn(7, 90, dtype=torch.complex64).conj().imag,
    "with a gradient": lambda: torch.randn(4, requires_grad=True) * 2,
    "sparse with repeats": sparse_with_repeats,
    "sparse elements": lambda: mostly_zeros().to_sparse(),
    "sparse wide rows": lambda: mostly_zeros().to_sparse(1),
    "sparse zeros": lambda: torch.zeros(9, 9).to_sparse(),
    "sparse scalar": lambda: torch.tensor(3.0).to_sparse(),
    "sparse CSR": lambda: mostly_zeros().to_sparse_csr(),
}


@pytest.mark.parametrize("chunk", [64, 1 << 20])
@pytest.mark.parametrize("kind", VIEWS)
def test_a_view_equals_its_plain_copy(kind, chunk, monkeypatch):
    view = VIEWS[kind]()
    expected = digests(torch.empty(view.shape, dtype=view.dtype).copy_(view.detach().to_dense()))
    monkeypatch.setattr(contents, "_COPY_BYTES", chunk)
    monkeypatch.setattr(contents, "_VIEW_BYTES", 4 * chunk)
    assert digests(view) == expected


def test_a_tensor_on_another_device_comes_over_in_chunks(monkeypatch):
    """PyTorch's lazy device is the one besides the CPU that every build has."""
    import torch._lazy.ts_backend

    torch._lazy.ts_backend.init()
    monkeypatch.setattr(contents, "_COPY_BYTES", 256)
    monkeypatch.setattr(contents, "_BUS_BYTES", 720)
    copies = mock.Mock(wraps=contents._on_host)
    monkeypatch.setattr(contents, "_on_host", copies)
    host = torch.randn(10, 30)
    away = host.to("lazy")
    assert not away.is_cpu
    assert [math.prod(shape) for _, shape, _, _ in contents.pieces(away)] == [60] * 5
    assert [call.args[0].numel() for call in copies.call_args_list] == [180, 120]
    assert digests(away) == digests(host)


MEMORY_SCRIPT = """
import re, torch, plankey
from plankey.torch import compare, fingerprint, hash_model

def kib(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1])

def run(tensor, other):
    module = torch.nn.Module()
    module.register_buffer("w", tensor)
    hash_model(module, "md5"), fingerprint(module), compare(module, {"w": other})

def views(side):
    plain = torch.ones(side, side, dtype=torch.complex64)
    sparse = torch.sparse_coo_tensor([[1]], plain[:1], plain.shape, check_invariants=True)
    return [(view, plain) for view in (plain, plain.t(), plain.conj(), sparse)]

torch.set_num_threads(1)
for pair in views(8):
    run(*pair)
large = views(2900)
before = kib("VmRSS")
for pair in large:
    run(*pair)
print(kib("VmHWM") - before)
"""


@pytest.mark.unsanitized
def test_64_mib_take_under_16_more():
    kib = subprocess.check_output([sys.executable, "-c", MEMORY_SCRIPT], timeout=300)
    assert int(kib) < 16 << 10


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(50, 8, sparse=True)
        self.größe = nn.BatchNorm1d(8)
        self.first, self.tied, self.unused = nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(2, 2)
        self.tied.weight = self.first.weight
        self.register_buffer("scratch", torch.randn(3), persistent=False)

    def backward(self):
        hidden = self.größe(self.table(torch.tensor([1, 7, 1, 9, 1])))
        self.tied(self.first(hidden)).square().sum().backward()
        return self


def recipe(named, digest, per_tensor):
    if per_tensor:
        return json.dumps({name: digest(raw(value)).hex() for name, value in named}, sort_keys=True)
    return digest(b"".join(name.encode() + raw(value) for name, value in named)).hex()


@pytest.mark.parametrize("per_tensor", [False, True])
@pytest.mark.parametrize("algo", ["sha256", "md5", "blake2b", "sha3_256", "xxh3_128"])
def test_the_usual_recipe(algo, per_tensor):
    def digest(data):
        return reference.xxh3_128(data) if algo == "xxh3_128" else hashlib.new(algo, data).digest()

    net = Net().backward()
    net.register_buffer("brain", torch.randn(3, 5).bfloat16())
    net.register_buffer("long", torch.randn(20_000))
    net.register_buffer("rows", torch.randn(300, 100)[:, :70])
    net.register_buffer("eight", torch.randn(3, 5).to(torch.float8_e4m3fn))
    weights = [*net.named_parameters(), *net.named_buffers()]
    grads = [(f"{name}.grad", p.grad.to_dense()) for name, p in weights if p.grad is not None]
    assert hash_model(net, algo, per_tensor) == recipe(weights, digest, per_tensor)
    assert hash_gradient(net, algo, per_tensor) == recipe(grads, digest, per_tensor)


@pytest.mark.parametrize("algo", ["sha257", "shake_128", None])
def test_a_bad_algorithm(algo):
    with pytest.raises(plankey.InvalidError, match=f"algo .*{algo}"):
        hash_model(Net(), algo)


def test_parameters_that_share_a_name_all_count():
    """A TorchRec table has one for each of its column shards on a rank."""
    module, named = nn.Module(), [("w", nn.Parameter(torch.randn(2))) for _ in range(2)]
    module.named_parameters = lambda **_: iter(named)
    assert hash_model(module) == recipe(named, reference.sha256, per_tensor=False)
    sum(parameter.sum() for _, parameter in named).backward()
    with pytest.raises(plankey.InvalidError, match="two entries have this name"):
        fingerprint(module, grads=True)


def test_a_module_counts_as_its_state_dict():
    net = Net()
    found = fingerprint(net)
    assert found == fingerprint({k: v.clone() for k, v in reversed(net.state_dict().items())})
    assert found.tensors["tied.weight"] == found.tensors["first.weight"]
    assert "scratch" not in found.tensors


def test_gradients():
    net = Net()
    for call in lambda: fingerprint(net, grads=True), lambda: hash_gradient(net):
        with pytest.raises(plankey.InvalidError, match="no gradients"):
            call()
    named = dict(net.backward().named_parameters(remove_duplicate=False))
    dense = {f"{name}.grad": p.grad.to_dense() for name, p in named.items() if "unused" not in name}
    assert fingerprint(net, grads=True) == fingerprint(named, grads=True) == fingerprint(dense)


def test_nested_state_dicts_are_flattened():
    one = torch.ones(1)
    assert fingerprint({"state": {0: {"step": one}}}) == fingerprint({"state.0.step": one})
    with pytest.raises(plankey.InvalidError, match="two entries have this name"):
        fingerprint({"a": {"b": one}, "a.b": one})
    loop = {}
    loop["again"] = loop
    with pytest.raises(plankey.InvalidError, match="nested deeper"):
        fingerprint(loop)


def freed():
    tensor = torch.ones(100)
    tensor.untyped_storage().resize_(8)
    return tensor


def fake():
    with torch._subclasses.FakeTensorMode():
        return torch.ones(2)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: torch.empty(2, device="meta"), "meta tensor"),
        (lambda: nn.LazyLinear(2).weight, "lazy module"),
        (freed, "storage has been freed"),
        (fake, "FakeTensor hides its contents"),
        (lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]), "nested tensor"),
        (lambda: torch.ones([1] * 65), "over the limit of 64"),
        (object, "object has no canonical form"),
    ],
)
def test_what_has_no_contents_is_refused_by_name(make, cause):
    with pytest.raises(plankey.InvalidError, match=cause) as raised:
        fingerprint({"fine": torch.ones(1), "bad\x1b": make()})
    assert raised.value.path == '["bad\\u001b"]'
    assert str(raised.value).startswith(raised.value.path)


def test_a_key_names_the_path_of_a_meta_tensor():
    with pytest.raises(plankey.InvalidError, match=r"^weights\[0\]: a meta tensor"):
        plankey.key({"weights": [torch.empty(2, device="meta")]})


def test_saving_and_loading(tmp_path):
    found = fingerprint(Net())
    found.save(tmp_path / "saved.json")
    loaded = Fingerprint.load(str(tmp_path / "saved.json"))
    assert (loaded, loaded.tensors) == (found, found.tensors)
    assert os.listdir(tmp_path) == ["saved.json"]
    with pytest.raises(FileNotFoundError, match="absent/saved"):
        found.save(tmp_path / "absent/saved.json")


def test_saving_to_a_pipe_leaves_the_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        fingerprint({}).save(tmp_path / "pipe")
        assert json.load(reader)["fingerprint"] == fingerprint({}).hex()
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:-9], "is not a saved fingerprint"),
        (lambda text: "[" * 100_000, "is not a saved fingerprint"),
        (lambda text: text.replace("fingerprint/1", "fingerprint/2"), "its format is not"),
        (lambda text: text.replace("tensors", "others"), "lacks the map of tensors"),
        (lambda text: text.replace("float32", "float64"), "do not add up"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, damage, cause):
    path = tmp_path / "saved.json"
    fingerprint(Net()).save(path)
    path.write_text(damage(path.read_text()))
    with pytest.raises(plankey.InvalidError, match=cause):
        Fingerprint.load(path)
