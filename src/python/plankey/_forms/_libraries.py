"""The forms of other libraries' configs. Classes are known by name, so none of them is imported."""

import datetime
import functools
import sys
import types
from collections.abc import Mapping
from typing import Any

from plankey._core import InvalidError, key
from plankey._forms import _classes, _hooks, _standard
from plankey._forms._record import Record
from plankey._rules import Rule, class_name, no_form, refuse_local_class

_MISSING = Record("missing", None)


def _inherits(cls: type, *names: str) -> bool:
    return any(class_name(base) in names for base in cls.__mro__)


def _attrs_rule(cls: Any) -> Rule:
    names = [field.name for field in cls.__attrs_attrs__]
    caches = {"_attrs_cached_hash"}
    for members in map(vars, cls.__mro__):
        # With slots, attrs turns each cached property into a slot that `__getattr__` fills.
        code = getattr(members.get("__getattr__"), "__code__", None)
        if code and code.co_filename.startswith("<attrs generated"):
            caches.update(members.get("__slots__", ()))
    return _classes.fields_rule(cls, names, caches.difference(names))


def _pydantic_rule(cls: Any) -> Rule:
    names = list(cls.model_fields if hasattr(cls, "model_fields") else cls.__fields__)
    generated = ("model_config", "model_fields", "model_computed_fields", "model_post_init")
    refuse_local_class(cls, [*names, *generated, "Config"], ("pydantic", "pydantic_settings"))
    # These tell a default from the same value given outright, which `==` does not.
    read = _classes.field_reader(cls, names, ("__pydantic_fields_set__", "__fields_set__"))

    def reduce(model: object) -> object:
        found: dict[str, Any] = read(model)
        for group in ("__pydantic_extra__", "__pydantic_private__"):
            more = found.pop(group, None) or {}
            if twice := more.keys() & found:
                raise no_form(cls, f", since it holds two values named `{min(twice)}`")
            found |= more
        return found

    return Rule(class_name(cls), reduce)


def _pydantic_zone(zone: datetime.tzinfo) -> object:
    return _standard.fixed_zone(datetime.timezone(zone.utcoffset(None) or datetime.timedelta()))


def _omegaconf(config: Any) -> object:
    """Resolves one level. The configs within it come back here, so the writer bounds the depth."""
    omegaconf = sys.modules["omegaconf"]

    def item(name: object) -> object:
        return _MISSING if omegaconf.OmegaConf.is_missing(config, name) else config[name]

    try:
        # A whole config may be None or missing, or be an interpolation that leads to another.
        if len(config) == 0:
            whole = omegaconf.OmegaConf.to_container(config, resolve=True)
            if whole == omegaconf.MISSING:
                return _MISSING
            if whole or whole is None:
                return whole
        if not isinstance(config, Mapping):
            return [item(index) for index in range(len(config))]
        found = {name: item(name) for name in config}
    except omegaconf.errors.OmegaConfBaseException as error:
        cause = str(error).partition("\n")[0]
        raise InvalidError(f"OmegaConf cannot resolve `{error.full_key}`: {cause}") from None
    schema = omegaconf.OmegaConf.get_type(config)
    if schema in (dict, None):
        return found
    refuse_local_class(schema, found)
    return Record(class_name(schema), found)


def _config_dict(config: Any) -> object:
    return dict(config.items(preserve_field_references=True))


def _field_reference(reference: Any) -> object:
    try:
        return reference.get()
    except sys.modules[_ML_COLLECTIONS].RequiredValueError:
        return _MISSING


def _training_arguments(found: dict[str, Any]) -> None:
    state = found.get("distributed_state")
    # Arguments without this state, or with a hook for it, have a key as a plain dataclass.
    if class_name(type(state)) != "accelerate.state.PartialState":
        return
    if _hooks.owner_of_hook(type(state)) is not None:
        return
    # The rest of the state, and the cached device, tell one rank from another.
    found["distributed_state"] = {"num_processes": getattr(state, "num_processes", None)}
    found.pop("__cached__setup_devices", None)
    # A context is stored beside its plan, where others may read it.
    for name in ("hub_token", "push_to_hub_token"):
        if isinstance(found.get(name), str):
            found[name] = key(found[name])


def _initializer(function: Any) -> Record | None:
    """The form of a function of `torch.nn.init`, or of a partial of one."""
    if type(function) is functools.partial and not vars(function):
        inner = _initializer(function.func)
        return inner and Record("partial", [inner, function.args, function.keywords])
    if type(function) is types.FunctionType and function.__module__ == "torch.nn.init":
        # A wrapper may copy the name of the function that it wraps, but not its globals.
        is_torchs = function.__globals__.get("__name__") == function.__module__
        if is_torchs and "<" not in function.__qualname__:
            return Record("function", f"torch.nn.init.{function.__qualname__}")
    return None


def _table_config(found: dict[str, Any]) -> None:
    if form := _initializer(found.get("init_fn")):
        found["init_fn"] = form


def dataclass_rule(cls: type) -> Rule:
    """The rule for any dataclass. In two libraries' it replaces attributes that have no form."""
    rule = _classes.dataclass_rule(cls)
    if _inherits(cls, "transformers.training_args.TrainingArguments"):
        amend = _training_arguments
    elif _inherits(cls, "torchrec.modules.embedding_configs.BaseEmbeddingConfig"):
        amend = _table_config
    else:
        return rule

    def reduce(instance: object) -> object:
        found: Any = rule.reduce(instance)
        amend(found)
        return found

    return Rule(rule.name, reduce)


def rule_for(cls: type) -> Rule | None:
    """For a class that is written in Python and keeps all that it holds in attributes."""
    if hasattr(cls, "__attrs_attrs__"):
        return _attrs_rule(cls)
    if _inherits(cls, "pydantic.main.BaseModel", "pydantic.v1.main.BaseModel"):
        return _pydantic_rule(cls)
    if _inherits(cls, "pydantic.networks._BaseUrl", "pydantic.networks._BaseMultiHostUrl"):
        is_pydantics = cls.__module__ == "pydantic.networks"
        return _URL if is_pydantics else _classes.subclass_rule(cls, str, ("_url",))
    if _inherits(cls, "transformers.generation.configuration_utils.GenerationConfig"):
        # A Python hash, which differs between processes, and copies of the token ids.
        tensors = [f"_{token}_token_tensor" for token in ("bos", "eos", "pad", "decoder_start")]
        return _classes.attributes_rule(cls, ["_original_object_hash", *tensors])
    if _inherits(cls, "accelerate.utils.deepspeed.HfDeepSpeedConfig"):
        # TrainingArguments holds one of these. It reads both attributes from its `config`.
        return _classes.attributes_rule(cls, ("_stage", "_offload"))
    return None


_ML_COLLECTIONS = "ml_collections.config_dict.config_dict"
_URL = Rule("url", str)

BY_NAME: dict[str, Rule] = {
    "omegaconf.dictconfig.DictConfig": Rule(None, _omegaconf),
    "omegaconf.listconfig.ListConfig": Rule(None, _omegaconf),
    "omegaconf.tupleconfig.TupleConfig": Rule(None, _omegaconf),
    f"{_ML_COLLECTIONS}.ConfigDict": Rule(None, _config_dict),
    f"{_ML_COLLECTIONS}.FrozenConfigDict": Rule(None, _config_dict),
    f"{_ML_COLLECTIONS}.FieldReference": Rule(None, _field_reference),
    "pydantic_core._pydantic_core.TzInfo": Rule("timezone", _pydantic_zone),
    "pydantic_core._pydantic_core.Url": _URL,
    "pydantic_core._pydantic_core.MultiHostUrl": _URL,
}

# The attributes in which those classes keep their contents, and their guards against edits. Any
# other attribute of a subclass's instance counts.
INTERNALS = {
    "omegaconf": ("_content", "_metadata", "_parent", "_flags_cache"),
    "ml_collections": (
        *("_fields", "_configdict", "_locked", "_type_safe", "_convert_dict"),
        *("_allow_dotted_keys", "_sort_keys", "_value", "_ops", "_field_type", "_required"),
    ),
}
