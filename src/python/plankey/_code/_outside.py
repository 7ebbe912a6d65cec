"""Which of libraries' calls reach outside their arguments.

A watcher sees most of them happen. The long lists here serve `plankey.code`, which sees no run.
"""

from __future__ import annotations

import functools
import re
import sys


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


UNWATCHABLE = re.compile(
    r"""builtins\.(eval|exec|compile|__import__|breakpoint)$ | importlib\.import_module$
    | runpy\. | linecache\. | gc\.get | ctypes\. | sys\._(getframe|current)
    | inspect\.(stack|currentframe)$
    | (platform|pwd|grp|_?locale|getpass|_?tracemalloc|syslog|_?signal|atexit)\.""",
    re.VERBOSE,
)
"""What a watcher does not see either."""

HOOKED = re.compile(r"(time|posix|resource|_socket|torch\.(cuda|distributed\.distributed_c10d))\.")
"""A watcher sees these called through a module or a global, and not through other references."""

HANDLES = _words(
    "threading queue _queue multiprocessing concurrent asyncio subprocess socket unittest tempfile"
)
"""The packages whose objects are connections to something else, and not data."""

FRAMES = _words(
    "__globals__ __builtins__ __subclasses__ __code__ f_globals f_locals f_back tb_frame"
)
"""Attributes that lead to anything at all, on whatever object they are used."""

DATES = _words("now today utcnow")

CLOCKS = re.compile(r"time\.(time|perf_counter|monotonic|process_time|thread_time)(_ns)?$")

# These take the name of an attribute as text, or list all attributes.
COMPUTES_NAMES = _words(
    """builtins.getattr builtins.hasattr builtins.vars builtins.dir operator.attrgetter
    operator.methodcaller builtins.setattr builtins.delattr builtins.locals"""
)

# A call is pure if it depends only on its arguments, or only writes a log. All calls in these
# packages are, and those that `_PURE` matches, unless `_IMPURE` matches them.
_PURE_PACKAGES = _words(
    """abc array binascii bisect blake2 builtins cmath collections collections_abc contextlib copy
    copyreg dataclasses datetime decimal enum fnmatch fractions functools graphlib hashlib heapq
    itertools json logging math md5 numbers numpy omegaconf operator pathlib pprint pyre_extensions
    re reprlib sha1 sha2 sha256 statistics string struct textwrap types typing typing_extensions
    warnings zlib tqdm rich loguru structlog"""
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
    | absl\.logging\. | torch\.utils\.checkpoint\.(create_selective_\w+|noop_context_fn)$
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

# These read only the state of PyTorch that is in every identity which reaches PyTorch.
_KEYED = re.compile(
    r"torch\.(_C\.)?(Generator|get_default_\w+|is_(grad|autocast|inference_mode)_enabled)$"
)

SEEDED = re.compile(
    r"random\.Random$|numpy\.random\.(.*\.)?(default_rng|RandomState|PCG64|SeedSequence|Generator)$"
)
"""Pure when called with a seed."""

DRAWS = _words(
    """bernoulli_ cauchy_ exponential_ geometric_ log_normal_ normal_ random_ uniform_ bernoulli
    multinomial reset_parameters"""
)
"""Methods that draw from PyTorch's shared generator, on whatever object they are used."""

FILES = re.compile(
    r"""(builtins|_?io|posix|codecs|gzip)\.(open|listdir|scandir|stat|system)$ | genericpath\.
    | (socket|subprocess|sqlite3|urllib\.request|glob|shutil)\. | .*safe_open$
    | (numpy|torch)\.(.*\.)?(load\w*|fromfile|from_file|memmap|rand\w*)$ | random\.""",
    re.VERBOSE,
)
"""What an installed library's function must not lead to."""


@functools.lru_cache(maxsize=4096)
def is_pure(name: str) -> bool:
    """For a name in the standard library, NumPy, SciPy, PyTorch or OmegaConf."""
    if _IMPURE.match(name):
        return is_pure_method(name) or _KEYED.match(name) is not None
    return name.partition(".")[0].lstrip("_") in _PURE_PACKAGES or _PURE.match(name) is not None


def is_pure_method(name: str) -> bool:
    """Whether it is a pure method of a class that also has others, such as `OmegaConf.load`."""
    owner, _, method = name.rpartition(".")
    is_reader = method in ("to_container", "to_yaml", "select") or method.startswith("is_")
    return owner == "omegaconf.omegaconf.OmegaConf" and is_reader


def reaching_methods(cls: type) -> frozenset[str]:
    """The methods that read files, the clock or the like, of a class that is otherwise data."""
    package = cls.__module__.partition(".")[0]
    if package == "pathlib":
        paths = sys.modules["pathlib"]
        # Strings and dicts have these two names, and on a path they read nothing into the program.
        return frozenset(dir(paths.Path)) - {*dir(paths.PurePath), "replace", "copy"}
    if package == "datetime":
        return DATES | _words("fromtimestamp astimezone timestamp")
    if package == "statistics":
        return _words("samples")
    if is_pure(f"{cls.__module__}.{cls.__qualname__}") or package == "_io":
        return frozenset()
    return frozenset(
        filter(re.compile(r"(read|load|open|from_file|from_pretrained)").match, dir(cls))
    )
