"""Runs clang-tidy on each source file of a build, unless that very input has passed before.

Usage: tidy.py BUILD CACHE JOBS. A pass is an empty file in CACHE, named by a digest of the linter,
its settings, the compiler's command and every file that the compiler read. The checkout's own path
is left out, so that clones share the results.
"""

import functools
import hashlib
import importlib.metadata
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@functools.cache
def digest_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def files_read(build: Path) -> dict[Path, list[Path]]:
    """For each source file, itself and its headers, as the last build recorded them."""
    listing = subprocess.check_output(["ninja", "-C", build, "-t", "deps"], text=True)
    read = {}
    for block in listing.split("\n\n"):
        paths = [(build / line.strip()).resolve() for line in block.splitlines()[1:]]
        if paths:
            read[paths[0]] = paths
    return read


def main(build: Path, cache: Path, jobs: int) -> bool:
    settings = [importlib.metadata.version("clang-tidy"), digest_of(ROOT / ".clang-tidy")]
    read = files_read(build)
    cache.mkdir(parents=True, exist_ok=True)
    wanted = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        inputs = [*settings, entry["command"].replace(str(ROOT), ""), *map(digest_of, read[source])]
        passed = cache / hashlib.sha256("\n".join(inputs).encode()).hexdigest()
        if not passed.exists():
            wanted[source] = passed

    def lint(source: Path) -> bool:
        linter = Path(sys.executable).with_name("clang-tidy")
        options = ["--quiet", "--extra-arg=-fno-caret-diagnostics", "-p", str(build)]
        clean = subprocess.run([linter, *options, source]).returncode == 0
        if clean:
            wanted[source].touch()
        return clean

    print(f"clang-tidy: {len(wanted)} files have changed", flush=True)
    largest_first = sorted(wanted, key=lambda source: (source.suffix, source.stat().st_size))[::-1]
    with ThreadPoolExecutor(jobs) as pool:
        return all(list(pool.map(lint, largest_first)))


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]), int(sys.argv[3])))
