"""What a C program may rely on, a fact a line, as the public headers declare it."""

import re
import subprocess

UNFROZEN_MACROS = re.compile(r"PLANKEY_(API|VERSION|\w+_H)$")
BLOCK = re.compile(r"typedef (enum|struct) \w+ \{(.*?)\} (\w+);")


def own_lines(include):
    """The headers as the compiler sees them, without comments and the system's headers."""
    command = ["cc", "-E", "-dD", "-I", include, f"{include}/plankey/plankey.h"]
    is_own = False
    for line in subprocess.check_output(command, text=True).splitlines():
        if marker := re.match(r'# \d+ "(.*)"', line):
            is_own = marker[1].startswith(f"{include}/")
        elif is_own:
            yield line


def block_facts(kind, body, name):
    if kind == "enum":
        for value in body.split(","):
            assert "=" in value, f"give {value} a number, so that it keeps it"
            yield f"C enum {name} has {value.strip()}"
        return
    fields = [field.strip() for field in body.split(";")[:-1]]
    yield from (f"C struct {name} has {field} at position {i}" for i, field in enumerate(fields))
    if fields[0] != "size_t size":  # Only a struct that starts with its own size may grow.
        yield f"C struct {name} has {len(fields)} fields"


def facts(include):
    code = []
    for line in own_lines(include):
        if macro := re.match(r"#define (\w+) ?(.*)", line):
            if not UNFROZEN_MACROS.match(macro[1]):
                yield f"C defines {macro[1]} as {macro[2].strip()}"
        else:
            code += line.split()
    text = " ".join(code).replace('__attribute__((visibility("default"))) ', "")
    text = re.sub(r"(?<=[(*]) ", "", text).replace("_Bool", "bool")
    for block in BLOCK.findall(text):
        yield from block_facts(*block)
    yield from (f"C declares {part.strip()}" for part in BLOCK.sub("", text).split(";")[:-1])
