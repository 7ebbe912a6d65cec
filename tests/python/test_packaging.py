"""The two ways to install the package, each into a clean environment outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

MAIN_JOB = """
import importlib.metadata, json, sys
import plankey

context, key = json.load(open(sys.argv[1])), sys.argv[2]
assert plankey.__file__.startswith(sys.prefix)
assert plankey.__version__ == importlib.metadata.version("plankey")
assert not [need for need in importlib.metadata.requires("plankey") if "extra ==" not in need]
with plankey.Cache() as cache:
    assert cache.explain(context).finding == "hit"
    assert plankey.decode(cache.get(key))["tables"]
    mine = plankey.key({"sizes": range(3)})
    assert [cache.get_or_compute(mine, lambda: data) for data in (b"1", b"2")] == [b"1", b"1"]
assert plankey.Cache("redis://127.0.0.1:1").location.startswith("redis://")  # opens no connection
"""


def run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    env["PLANKEY_CACHE"] = str(cwd / "cache")
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install_and_run_the_main_job(requirement, samples, directory):
    scripts = directory / "venv/bin"
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=directory)
    pip = [sys.executable, "-m", "pip", "--python", scripts / "python"]
    run(*pip, "install", requirement, cwd=directory)

    context, plan = (samples / f"criteo-8x80g.{part}.json" for part in ("context", "plan"))
    restart = samples / "criteo-8x80g-restart.context.json"
    planned = run(scripts / "plankey", "run", context, "--", "cat", plan, cwd=directory)
    assert (
        run(scripts / "plankey", "run", restart, "--any-command", "--", "false", cwd=directory)
        == planned
    )
    key = run(scripts / "plankey", "key", context, cwd=directory).strip()
    run(scripts / "python", "-c", MAIN_JOB, restart, key, cwd=directory)
    return next(directory.glob("venv/lib/*/site-packages/plankey/_core.abi3.so"))


@pytest.fixture(scope="module")
def repository(root, tmp_path_factory):
    """A git repository of the sources as they are now, committed or not."""
    copy = tmp_path_factory.mktemp("repository")
    unwanted = shutil.ignore_patterns(".git", ".build", ".*_cache", "shared")
    shutil.copytree(root, copy, ignore=unwanted, dirs_exist_ok=True, symlinks=True)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Sources"]):
        run("git", *command, cwd=copy)
    return copy


def test_a_repaired_wheel_from_the_source_archive(repository, samples, tmp_path):
    run(sys.executable, "-m", "build", "--no-isolation", "-o", "built", repository, cwd=tmp_path)
    (built,) = tmp_path.glob("built/*.whl")
    repair = [sys.executable, "-m", "auditwheel", "repair"]
    repair += ["--exclude", "libcrypto.so.*", "--exclude", "libssl.so.*"]
    run(*repair, "-w", "repaired", built, cwd=tmp_path)
    (wheel,) = tmp_path.glob("repaired/plankey-*-cp310-abi3-manylinux*.whl")

    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if not name.endswith("/")}
        notices = {name.split("/")[2]: archive.read(name) for name in names if "/licenses/" in name}
    assert notices.keys() == {"hiredis", "jansson", "msgpack", "xxhash"}
    assert all(b"Copyright" in text for text in notices.values())
    assert {"plankey/py.typed", "plankey/_core.pyi", "plankey/dcp/__init__.py"} <= names
    assert all(re.match(r"plankey(/|\.libs/|-.*\.dist-info/)", name) for name in names)
    assert not [name for name in names if re.search(r"libcrypto|libssl|\.pyc$|\.c$", name)]

    extension = install_and_run_the_main_job(wheel, samples, tmp_path)
    needed = dict(re.findall(r"(lib[a-z]+)\S* => (\S+)", run("ldd", extension, cwd=tmp_path)))
    bundled = {name for name, path in needed.items() if "plankey.libs" in path}
    assert {"libhiredis", "libjansson", "libxxhash"} <= bundled
    assert any(name.startswith("libmsgpack") for name in bundled)
    exported = run("nm", "-D", "--defined-only", "--format=just-symbols", extension, cwd=tmp_path)
    assert exported.split() == ["PyInit__core"]


def test_pip_install_from_a_git_url_with_a_library_in_another_prefix(
    repository, samples, tmp_path, monkeypatch
):
    """As with conda, the system has no library of that name."""
    system = run("cc", "-print-file-name=libjansson.so", cwd=tmp_path).strip()
    (folder := tmp_path / "prefix/lib").mkdir(parents=True)
    shutil.copyfile(system, folder / "libjansson.so.99")
    (folder / "libjansson.so").symlink_to("libjansson.so.99")
    run("patchelf", "--set-soname", "libjansson.so.99", "libjansson.so.99", cwd=folder)
    monkeypatch.setenv("CMAKE_PREFIX_PATH", str(folder.parent))
    extension = install_and_run_the_main_job(f"git+{repository.as_uri()}", samples, tmp_path)
    assert f"{folder}/libjansson.so.99" in run("ldd", extension, cwd=tmp_path)


def test_the_stub_matches_the_extension(root, tmp_path):
    (tmp_path / "mypy.ini").write_text("[mypy]\nfollow_imports = skip\n")  # PyTorch takes a minute.
    command = ["-m", "mypy.stubtest", "--mypy-config-file", "mypy.ini", "plankey._core"]
    done = subprocess.run([sys.executable, *command], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_extension_uses_nothing_that_depends_on_the_python_that_builds_it(root):
    """The "#" formats, and the macros that return None or a bool, differ in later headers."""
    for path in root.glob("src/python/ext/**/*.c"):
        assert not re.findall(r'"[\w&!|()]*[syz]#|Py_RETURN_', path.read_text()), path
