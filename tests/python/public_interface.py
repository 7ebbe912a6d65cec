"""public_interface.py COMMAND INCLUDE: prints what a program may rely on, a fact a line.

A release keeps every line of the releases before it. So that a new optional parameter or flag only
adds a line, each has its own.
"""

import dataclasses
import importlib
import inspect
import re
import subprocess
import sys

import c_interface

MODULES = ["plankey", "plankey.torch", "plankey.dcp", "plankey.torchrec"]
PROTOCOLS = {"bool", "bytes", "enter", "exit", "getitem", "index", "int", "iter", "len"}


def signature_facts(name, function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # a class that keeps its base's constructor
        return
    required = []
    for position, parameter in enumerate(
        p for p in parameters if p.name != "self" and p.name[0] != "_"
    ):
        label = "" if parameter.kind is parameter.POSITIONAL_ONLY else parameter.name
        label = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(
            parameter.kind, label
        )
        if parameter.kind is not parameter.KEYWORD_ONLY and not label.startswith("*"):
            yield f"{name} takes {label or 'an argument'} at position {position}"
        if label.startswith("*"):
            yield f"{name} takes {label}"
        elif parameter.default is parameter.empty:
            required.append(label or str(position))
        else:
            default = (
                "a function" if inspect.isfunction(parameter.default) else repr(parameter.default)
            )
            yield f"{name} takes {label}={default}"
    yield f"{name} needs ({', '.join(required)})"


def class_facts(name, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("plankey")]
    for base in cls.__mro__[1:-1]:
        if (not base.__name__.startswith("_") and issubclass(cls, BaseException)) or (
            base in cls.__bases__ and base not in ours
        ):
            yield f"{name} is a {base.__name__}"
    members = {member for base in ours for member in (*vars(base), *inspect.get_annotations(base))}
    for member in members:
        if not member.startswith("_") or (member.startswith("__") and member[2:-2] in PROTOCOLS):
            yield f"{name} has {member}"
        if member.startswith("_"):
            continue
        if callable(method := getattr(cls, member, None)) and inspect.isroutine(method):
            yield from signature_facts(f"{name}.{member}", method)
        else:
            yield f"{name}.{member} is an attribute"


def python_facts():
    for module in map(importlib.import_module, MODULES):
        for member in module.__all__:
            name, thing = f"{module.__name__}.{member}", getattr(module, member)
            yield f"{module.__name__} has {member}"
            yield from signature_facts(name, thing)
            if isinstance(thing, type):
                yield from class_facts(name, thing)


def indirect_facts():
    """What programs reach through no name in `__all__`. Release 1.0 has no `install`."""
    if isinstance(importlib.import_module("plankey").__version__, str):
        yield "plankey has __version__"
    if install := getattr(importlib.import_module("plankey.torchrec"), "install", None):
        hidden = vars(inspect.getmodule(install))
        yield from class_facts("plankey.torchrec.install()", hidden["Installation"])
        for field in dataclasses.fields(hidden["Settings"]):
            yield f"plankey.torchrec.install takes {field.name}={field.default!r}"


def command_facts(command):
    def help_of(*words):
        return subprocess.check_output([command, *words, "--help"], text=True)

    for flag in ("-h", "--help", "--version"):
        if subprocess.run([command, flag], capture_output=True).returncode == 0:
            yield f"command takes {flag}"
    for word in re.findall(r"^  (\w+)", help_of().split("Commands:")[1], re.MULTILINE):
        for flag, value in re.findall(r"^  (--[\w-]+) ([A-Z]*)", help_of(word), re.MULTILINE):
            yield f"command {word} takes {flag}{' VALUE' if value else ''}"


def runner_facts():
    """Its flags are also the options of `install`. Release 1.0 has no runner."""
    done = subprocess.run(
        [sys.executable, "-m", "plankey.torchrec", "--help"], capture_output=True, text=True
    )
    for flag in re.findall(r"^  (--?\w+)", done.stdout, re.MULTILINE):
        yield f"runner takes {flag}"


def facts(command, include):
    python = {*python_facts(), *indirect_facts(), *runner_facts()}
    return {*python, *command_facts(command), *c_interface.facts(include)}


def required_arguments(fact):
    """For a fact "f needs (a, b)", gives ("f", {"a", "b"}); for any other, None."""
    found = re.fullmatch(r"(.*) needs \((.*)\)", fact)
    return found and (found[1], set(re.findall(r"\w+", found[2])))


def broken(frozen, offered):
    """The frozen facts that no longer hold. A function may come to need fewer arguments."""
    today = dict(filter(None, map(required_arguments, offered)))

    def needs_less(fact):
        name, before = required_arguments(fact) or (None, None)
        return name in today and today[name] <= before

    return sorted(fact for fact in frozen - offered if not needs_less(fact))


if __name__ == "__main__":
    print(*sorted(facts(*sys.argv[1:])), sep="\n")
