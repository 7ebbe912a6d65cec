"""The forms of attrs, pydantic, OmegaConf, ml_collections, transformers and TorchRec's configs."""

import copy
import dataclasses
import datetime as dt
import functools
import os
import subprocess
import sys
import warnings

import attrs
import ml_collections
import pydantic
import pytest
from omegaconf import DictConfig, ListConfig, OmegaConf

from plankey import InvalidError, Record, decode, diff, encode, key
from plankey._forms import rules


@attrs.define(frozen=True, cache_hash=True)
class Slotted:
    rows: int
    _name: str = attrs.field(default="t", eq=False)

    @functools.cached_property
    def size(self):
        return self.rows * 4


@attrs.define(slots=False, unsafe_hash=True, cache_hash=True)
class Open:
    rows: int

    @functools.cached_property
    def size(self):
        return self.rows * 4


class Extended(Slotted):
    __slots__ = ("unit",)


class Model(pydantic.BaseModel, extra="allow"):
    rows: int = 1
    hidden: str = pydantic.Field("h", exclude=True, alias="shown")
    _scale: int = 2

    @functools.cached_property
    def size(self):
        return self.rows * 4


class Parsed(pydantic.BaseModel):
    at: dt.datetime
    url: pydantic.HttpUrl


@dataclasses.dataclass
class Schema:
    rows: int = 1
    more: int = "${rows}"


class Settings(ml_collections.ConfigDict):
    pass


def record(name, value):
    return Record(f"test_forms_libraries.{name}", value)


def changed(instance, **attributes):
    instance = copy.deepcopy(instance)
    for name, value in attributes.items():
        object.__setattr__(instance, name, value)
    return instance


def assert_each_field_counts(instance, names):
    keys = {key(changed(instance, **{name: "changed"})) for name in names}
    assert len(keys | {key(instance)}) == len(names) + 1


MISSING = Record("missing", None)

# Each value, the form that docs/forms.md gives it, and the start of its key, which never changes.
FORMS = [
    (Slotted(1), record("Slotted", {"rows": 1, "_name": "t"}), "8d951412d50745e0"),
    (Open(1), record("Open", {"rows": 1}), "5e33320f7cf89bfc"),
    (
        changed(Extended(1), unit=2),
        record("Extended", {"rows": 1, "_name": "t", "unit": 2}),
        "698e77c81038a9c9",
    ),
    (
        Model(x=3),
        record("Model", {"rows": 1, "hidden": "h", "_scale": 2, "x": 3}),
        "64d5b9e1ebb854a2",
    ),
    (
        Parsed(at="2020-01-02T00:00:00Z", url="http://localhost"),
        record(
            "Parsed",
            {
                "at": decode(encode(dt.datetime(2020, 1, 2, tzinfo=dt.timezone.utc))),
                "url": Record("url", "http://localhost/"),
            },
        ),
        "1a63df337cbe43d9",
    ),
    (
        OmegaConf.create({"a": [1, "${b.c}", "???"], "b": {"c": "x${d}"}, "d": 2, "e": "${b}"}),
        {"a": [1, "x2", MISSING], "b": {"c": "x2"}, "d": 2, "e": {"c": "x2"}},
        "411895f7498c2da7",
    ),
    (OmegaConf.structured(Schema), record("Schema", {"rows": 1, "more": 1}), "f73aa2ca4af5d977"),
    (ml_collections.ConfigDict({"a": {"b": [1]}}), {"a": {"b": [1]}}, "c88a0131554cbfe8"),
    (ml_collections.FrozenConfigDict({"a": {"b": {1}}}), {"a": {"b": {1}}}, "92739eca43aa1db8"),
    (Settings({"a": 1}), record("Settings", [{"a": 1}, {}]), "8d2232d5835e1008"),
]


@pytest.mark.parametrize(("value", "form", "start"), FORMS)
def test_frozen_forms(value, form, start):
    assert decode(encode(value)) == form
    assert key(value).hex()[:16] == start


def test_all_of_an_attrs_instance_counts_but_its_caches():
    assert_each_field_counts(Slotted(1), ["rows", "_name"])
    assert_each_field_counts(Open(1), ["rows", "extra"])
    for cls in (Slotted, Open, Extended):
        used = cls(1)
        assert used.size == 4 and hash(used) == hash(cls(1))
        assert key(used) == key(cls(1))


def test_all_of_a_pydantic_model_counts_but_its_history():
    scaled, used = Model(), Model(rows=1)
    scaled._scale = 3
    assert used.size == 4 and key(used) == key(Model())
    models = [Model(), Model(rows=2), Model(shown="s"), Model(x=1), Model(x=2), scaled]
    assert len(set(map(key, models))) == len(models)
    with pytest.raises(InvalidError, match="two values named `_scale`"):
        key(Model(_scale=1))


def test_local_classes_and_the_older_pydantic():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from pydantic import v1

    class Old(v1.BaseModel, extra="allow"):
        rows: int = 1
        _scale: int = v1.PrivateAttr(2)

    class New(pydantic.BaseModel):
        rows: int = 1
        _scale: int = 2

    @attrs.define
    class Local:
        rows: int = 1
        _scale: int = 2

    class Costly(New):
        def cost(self):
            return self.rows

    for cls in (Old, New, Local):
        assert decode(encode(cls())).value == {"rows": 1, "_scale": 2}
    assert key(Old()) == key(Old(rows=1)) != key(Old(x=1))
    with pytest.raises(InvalidError, match="defined in a function"):
        key(Costly())
    with pytest.raises(InvalidError, match="SecretStr has no canonical form"):
        key(Model(token=pydantic.SecretStr("s")))


def test_omegaconf_counts_resolved(monkeypatch):
    config = OmegaConf.create({"a": {"b": "${oc.env:PLANKEY_TEST_VALUE}"}})
    with pytest.raises(InvalidError, match=r"cannot resolve `a\.b`.*PLANKEY_TEST_VALUE") as caught:
        key(config)
    assert caught.value.path == "a"
    OmegaConf.set_readonly(config, True)
    OmegaConf.set_struct(config, True)
    for text in ("x", "y"):
        monkeypatch.setenv("PLANKEY_TEST_VALUE", text)
        assert key(config) == key({"a": {"b": text}})
    assert OmegaConf.is_interpolation(config.a, "b")

    wholes = [DictConfig({}), DictConfig(None), DictConfig("???"), ListConfig([]), ListConfig(None)]
    assert decode(encode(wholes)) == [{}, None, MISSING, [], None]
    parent = OmegaConf.create({"a": [1]})
    assert key(ListConfig("${a}", parent=parent)) == key([1])
    with pytest.raises(InvalidError, match=r"cycle|resolve"):
        key(OmegaConf.create({"a": {"x": "${b}"}, "b": {"y": "${a}"}}))


def test_a_config_dict_counts_with_its_references_resolved():
    config = ml_collections.ConfigDict({"a": 1})
    config.b = config.get_ref("a") * 2
    config.c = ml_collections.config_dict.required_placeholder(int)
    assert key(config) == key({"a": 1, "b": 2, "c": MISSING})
    config.a = config.c = 5
    config.lock()
    assert key(config) == key({"a": 5, "b": 10, "c": 5})


def large_configs():
    from torchrec import EmbeddingBagConfig, EmbeddingConfig
    from transformers import GenerationConfig, TrainingArguments

    return (
        TrainingArguments("out", hub_token="a secret"),
        GenerationConfig.from_model_config({"eos_token_id": 2, "num_beams": 2}),
        EmbeddingBagConfig(4, 8, "users"),
        EmbeddingConfig(4, 8, "items"),
    )


def test_transformers_and_torchrec_agree_across_processes_and_all_fields_count(monkeypatch):
    """One test, so that only one worker pays for the imports."""
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    command = [sys.executable, __file__]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as other:
        configs = large_configs()
        printed, _ = other.communicate()
    assert printed.split()[-4:] == [key(config).hex() for config in configs]
    for config in configs:
        names = [name for name in vars(config) if name in decode(encode(config)).value]
        assert vars(config).keys() - names <= {"_setup_devices", "_original_object_hash"}
        assert_each_field_counts(config, names)
    check_training_arguments(configs[0], monkeypatch)
    check_table_config(configs[2])


def check_training_arguments(arguments, monkeypatch):
    from accelerate.utils.deepspeed import HfDeepSpeedConfig

    before, state = key(arguments), arguments.distributed_state
    form = decode(encode(arguments)).value
    assert form["distributed_state"] == {"num_processes": 1}
    assert form["hub_token"] == decode(encode(key("a secret")))
    monkeypatch.setattr(state, "process_index", 1)
    assert key(arguments) == before
    monkeypatch.setattr(state, "num_processes", 2)
    assert [c.path for c in diff(Record(rules[type(arguments)].name, form), arguments)] == [
        "distributed_state.num_processes"
    ]
    zero = {"zero_optimization": {"stage": 2}}
    assert decode(encode(HfDeepSpeedConfig(zero))).value == {"config": zero}

    # These had a key as plain dataclasses before the class had a form.
    stateless = changed(arguments, distributed_state=None)
    plain = form | {"hub_token": "a secret", "distributed_state": None}
    assert decode(encode(stateless)).value == plain
    with monkeypatch.context() as patch:
        patch.setattr(type(state), "__plankey__", lambda self: 7, raising=False)
        plain["distributed_state"] = Record("accelerate.state.PartialState", 7)
        assert decode(encode(arguments)).value == plain
    rules.clear()


def check_table_config(table):
    import torch

    uniform = Record("function", "torch.nn.init.uniform_")
    form = decode(encode(table)).value
    assert form["init_fn"] == Record("partial", [uniform, [], {"a": -0.5, "b": 0.5}])
    assert decode(encode(changed(table, init_fn=None))).value == form | {"init_fn": None}
    normal = torch.nn.init.normal_
    initializers = [table.init_fn, normal, torch.nn.init.zeros_, functools.partial(normal, std=2)]
    assert len({key(dataclasses.replace(table, init_fn=one)) for one in initializers}) == 4
    for own in (lambda t: t, functools.wraps(normal)(lambda t: t), functools.partial(len)):
        with pytest.raises(InvalidError, match=r"plankey\.code") as caught:
            key(dataclasses.replace(table, init_fn=own))
        assert caught.value.path == "init_fn"


if __name__ == "__main__":
    print(*map(key, large_configs()))
