"""The libraries that count by name, and which of their calls depend on more than the arguments."""

from __future__ import annotations

import functools
import inspect
import os
import re
import sys
from collections.abc import Callable, Container, Iterator
from types import FunctionType, MethodDescriptorType, ModuleType, WrapperDescriptorType
from typing import Any

IMMUTABLE = 1 << 8  # A flag of classes that only C can set.


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_INSTALLED = _words("numpy scipy torch omegaconf typing_extensions pyre_extensions")

# A call is pure if it depends only on its arguments, or only writes a log. All calls in these
# packages are, and those that `_PURE` matches, unless `_IMPURE` matches them.
_PURE_PACKAGES = _words(
    """abc array binascii bisect blake2 builtins cmath collections collections_abc contextlib copy
    copyreg dataclasses datetime decimal enum fnmatch fractions functools graphlib hashlib heapq
    itertools json logging math md5 numbers numpy omegaconf operator pathlib pprint pyre_extensions
    re reprlib sha1 sha2 sha256 statistics string struct textwrap types typing typing_extensions
    warnings zlib"""
)
_PURE = re.compile(
    r"""torch\.(_VariableFunctionsClass\.|_C\.(Tensor\w*\.|_nn\.|_linalg\.|_special\.)?)?[^_.]\w*$
    | torch\.(_tensor|functional|torch_version|utils\._contextlib|autograd\.grad_mode)\.
    | torch\.(nn\.(modules|parameter|functional)\.|_C\._(TensorMeta|TensorBase)$)
    | posixpath\.(join|split|splitext|basename|dirname|normpath)$ | posix\.fspath$
    | argparse\.(Namespace|_AttributeHolder)$ | time\.sleep$ | sys\.(exit|intern|exc_info)$
    | sys\.(version_info|float_info)$ | inspect\.(signature|unwrap|is\w+)$ | _io\.(String|Bytes)IO$
    | scipy\.(optimize|linalg|sparse|special)\. | torch\.autograd\.profiler\.record_function$
    | _thread\.(allocate_lock|lock|RLock|_local)$ | threading\.RLock$ | traceback\.print_exc$
    | _contextvars\.ContextVar$ | weakref\.ReferenceType$""",
    re.VERBOSE,
)
_IMPURE = re.compile(
    r"""builtins\.(open|input|eval|exec|compile|__import__|globals|breakpoint)$
    | logging\.config\. | omegaconf\.omegaconf\.OmegaConf\b
    | numpy\.(.*\.)?(random|ctypeslib|testing|f2py)\.
    | numpy\.(.*\.)?(load\w*|from(file|regex)|genfromtxt|\w*memmap|DataSource|get\w+|datetime64)$
    | numpy\..*(NpzFile|read_array) | scipy\..*(rand|load|eigs|svds|interpolative|_qap\.)
    | scipy\..*(differential_evolution|basinhopping|dual_annealing)
    | torch\..*(rand|seed|[dD]ropout|bernoulli|multinomial|normal$|poisson|binomial|rrelu|RReLU
        |gumbel|Generator|from_file|FileReader)
    | torch\.(_C\.)?(get_|set_|are_|is_\w+_(enabled|available)|compile)""",
    re.VERBOSE,
)

# Pure when called with a constant seed.
SEEDED = re.compile(r"random\.Random$|numpy\.random\.(.*\.)?(default_rng|RandomState)$")

# These take the name of an attribute as text, or list all attributes.
COMPUTES_NAMES = _words(
    """builtins.getattr builtins.hasattr builtins.vars builtins.dir operator.attrgetter
    operator.methodcaller"""
)

# Methods and attributes that reach outside, on whatever object they are used.
UNBOUNDED_ATTRIBUTES = _words(
    """__globals__ __builtins__ __subclasses__ __code__ f_globals f_locals f_back tb_frame
    bernoulli_ cauchy_ exponential_ geometric_ log_normal_ normal_ random_ uniform_ bernoulli
    multinomial reset_parameters"""
)


def unbounded_methods(cls: type) -> frozenset[str]:
    """The methods that read files, the clock or the like, of a class that is otherwise data."""
    package = cls.__module__.partition(".")[0]
    if package == "pathlib":
        paths = sys.modules["pathlib"]
        # Strings and dicts have these two names, and on a path they read nothing into the program.
        return frozenset(dir(paths.Path)) - {*dir(paths.PurePath), "replace", "copy"}
    if package == "datetime":
        return _words("now today utcnow fromtimestamp astimezone timestamp")
    return _words("samples") if package == "statistics" else frozenset()


def _process_group() -> object:
    dist = sys.modules["torch.distributed"]
    return dist.is_initialized() and (dist.get_rank(), dist.get_world_size())


def _decimal_context() -> object:
    context = sys.modules["decimal"].getcontext()
    return context.prec, context.rounding


# These calls read process state that is small enough to put in the key.
_C10D = "torch.distributed.distributed_c10d."
READERS: dict[str, Callable[[], object]] = {
    _C10D + "get_rank": _process_group,
    _C10D + "get_world_size": lambda: _process_group() and sys.modules[_C10D[:-1]].get_world_size(),
    _C10D + "is_initialized": lambda: bool(_process_group()),
    "torch.distributed.is_available": lambda: sys.modules["torch.distributed"].is_available(),
    "torch.get_default_dtype": lambda: str(sys.modules["torch"].get_default_dtype()),
    "decimal.getcontext": _decimal_context,
}

# What any use of these packages depends on.
IMPLICIT_READS = {"torch": "torch.get_default_dtype", "decimal": "decimal.getcontext"}

_STANDARD_FOLDER = os.path.dirname(os.__file__) + os.sep


@functools.lru_cache(maxsize=1024)
def is_library(module: str) -> bool:
    package = module.partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package in _INSTALLED
    # A module of the user's own may have a standard name.
    file = getattr(sys.modules.get(package), "__file__", None)
    return file is None or file.startswith(_STANDARD_FOLDER) or "lib-dynload" in file


@functools.lru_cache(maxsize=4096)
def is_pure(name: str) -> bool:
    if _IMPURE.match(name):
        return is_pure_method(name)
    return name.partition(".")[0].lstrip("_") in _PURE_PACKAGES or _PURE.match(name) is not None


def is_pure_method(name: str) -> bool:
    """Whether it is a pure method of a class that also has others, such as `OmegaConf.load`."""
    owner, _, method = name.rpartition(".")
    is_reader = method in ("to_container", "to_yaml", "select") or method.startswith("is_")
    return owner == "omegaconf.omegaconf.OmegaConf" and is_reader


def release(package: str) -> str | None:
    """An installed library's version. A build's suffix, such as `+cpu`, does not count."""
    version = getattr(sys.modules.get(package), "__version__", None)
    if package in sys.stdlib_module_names or not isinstance(version, str):
        return None
    return str(version).partition("+")[0]


def without_install_wrapper(thing: Any) -> Any:
    """TorchRec's own method, if `thing` is the wrapper that `install` put around that."""
    while type(thing) is FunctionType and module_of(thing) == "plankey.torchrec._install":
        if "__wrapped__" not in vars(thing):
            break
        thing = vars(thing)["__wrapped__"]
    return thing


def module_of(function: FunctionType) -> str:
    """The module that the function runs in. Unlike `__module__`, `functools.wraps` leaves it."""
    return str(function.__globals__.get("__name__"))


def is_from_file(function: FunctionType) -> bool:
    """Whether its code came from its module's file, and not from text run in that module."""
    file = function.__code__.co_filename
    return file == function.__globals__.get("__file__") or file.startswith("<frozen ")


@functools.lru_cache(maxsize=4096)
def _is_native(cls: type) -> bool:
    native = (MethodDescriptorType, WrapperDescriptorType)
    return bool(cls.__flags__ & IMMUTABLE) or any(
        getattr(item, "__objclass__" if type(item) in native else "__self__") is cls
        for item in vars(cls).values()
        if type(item) in native or type(item) is type(len)
    )


def native_base(cls: type) -> type:
    """The nearest class written in C, whose instances may hold state that no attribute shows."""
    return next(filter(_is_native, cls.__mro__))


def is_from_module(function: FunctionType, modules: Container[str]) -> bool:
    return module_of(function) in modules and is_from_file(function)


def installed_package(function: FunctionType) -> str | None:
    is_installed = (
        "site-packages" in (file := function.__code__.co_filename) or "dist-packages" in file
    )
    return module_of(function).partition(".")[0] if is_installed else None


def is_extension(cls: type, name: str, method: object) -> bool:
    """Whether an installed package has given a library's class a method that the class never calls.

    transformers adds `smart_apply` to every `nn.Module`, for its own use.
    """
    if type(method) is not FunctionType or not installed_package(method) or name.startswith("__"):
        return False
    return not any(
        name in vars(base) if _is_native(base) else _mentions(base.__module__, name)
        for base in cls.__mro__
    )


@functools.lru_cache(maxsize=1024)
def _mentions(module: str, name: str) -> bool:
    """Whether the module's source has this name, or cannot be read."""
    try:
        return name in inspect.getsource(sys.modules[module])
    except (KeyError, OSError, TypeError):
        return True


def own_attributes(thing: object) -> dict[str, Any]:
    """The object's dictionary, without running any code of its class."""
    try:
        found = object.__getattribute__(thing, "__dict__")
    except AttributeError:
        return {}
    return found if type(found) is dict else dict(found)


def layers(thing: Any) -> Iterator[Any]:
    """A decorated function from the outside in."""
    for _ in range(32):
        thing = without_install_wrapper(thing)
        yield thing
        if issubclass(type(thing), (staticmethod, classmethod)):
            thing = thing.__func__
        elif (thing := own_attributes(thing).get("__wrapped__")) is None:
            return


def _leads_to(module: str, path: str, thing: object) -> bool:
    found: Any = sys.modules.get(module)
    for step in path.split("."):
        found = vars(found).get(step) if isinstance(found, (type, ModuleType)) else None
    return without_install_wrapper(found) is thing or (
        type(found) is staticmethod and found.__func__ is thing
    )


def name_of(thing: Any, also: Container[str] = ()) -> str | None:
    """The full name of a library's own function or class, or None for anything else.

    also: the names of further modules that count as libraries.
    """
    kind = type(thing)
    is_class = issubclass(kind, type)
    is_native = native_base(kind) is kind and kind is not functools.partial
    if not (is_class or is_native):
        return None
    module = getattr(thing, "__module__", None)
    has_no_module = kind is not FunctionType and not is_class and not isinstance(module, str)
    if has_no_module:
        module = getattr(thing, "__objclass__", kind).__module__
    path = getattr(thing, "__qualname__", None) or getattr(thing, "__name__", None)
    if not (isinstance(module, str) and isinstance(path, str)):
        return None
    if not (module in also or is_library(module)):
        return None
    if is_class:
        is_own = native_base(thing) is thing or _leads_to(module, path, thing)
        return f"{module}.{path}" if is_own else None
    for layer in layers(thing):
        if type(layer) is FunctionType and not is_own_function(layer, also):
            return None
    # A native callable with no module may hold anything, as one from `numpy.frompyfunc` does.
    is_member = hasattr(thing, "__objclass__") or getattr(thing, "__self__", None) is not None
    must_be_found = kind is FunctionType or (has_no_module and not is_member)
    if must_be_found and not _leads_to(module, path, thing):
        return None
    return f"{module}.{path}"


def is_own_function(function: FunctionType, also: Container[str] = ()) -> bool:
    """Whether a library's own file defines it. `also` names further modules as libraries."""
    module = module_of(function)
    return (module in also or is_library(module)) and is_from_file(function)
