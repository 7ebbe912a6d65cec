"""The ways that a C or C++ project takes the library in."""

import os
import subprocess

import pytest
import reference

EXPECTED = reference.key({"lr": 0.01, "optimizer": "adagrad"}) + "\n"


def run(*command, **env):
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **env})
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build(source, folder, *options, target="consumer"):
    run("cmake", "-S", source, "-B", folder, "-G", "Ninja", *options)
    run("cmake", "--build", folder, "--target", target)


@pytest.fixture(scope="module")
def prefix(executable, tmp_path_factory):
    """An installation that was moved afterwards."""
    base = tmp_path_factory.mktemp("install")
    run("cmake", "--install", executable.parent, "--prefix", base / "first")
    return (base / "first").rename(base / "moved")


def test_the_installed_command_and_man_page(prefix):
    assert run(prefix / "bin/plankey", "--version").startswith("plankey ")
    assert (prefix / "share/man/man1/plankey.1").exists()


@pytest.mark.parametrize("target", ["plankey", "static"])
def test_find_package(root, prefix, tmp_path, target):
    for name in ("CMakeLists.txt", "main.c"):
        text = (root / "examples/consumer" / name).read_text()
        (tmp_path / name).write_text(
            text.replace("PRIVATE plankey::plankey", f"PRIVATE plankey::{target}")
        )
    build(tmp_path, tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    assert run(tmp_path / "build/consumer") == EXPECTED
    assert ("libplankey" in run("readelf", "-d", tmp_path / "build/consumer")) == (
        target != "static"
    )


@pytest.mark.parametrize("compiler", ["gcc -std=c11", "clang -std=c11", "g++ -std=c++11 -x c++"])
def test_pkg_config(root, prefix, tmp_path, compiler):
    folder = next(prefix.rglob("plankey.pc")).parent
    flags = run("pkg-config", "--cflags", "--libs", "plankey", PKG_CONFIG_PATH=str(folder)).split()
    strict = [*compiler.split(), "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    run(*strict, root / "examples/consumer/main.c", "-o", tmp_path / "consumer", *flags)
    assert run(tmp_path / "consumer", LD_LIBRARY_PATH=str(folder.parent)) == EXPECTED
    run(*strict, "-fsyntax-only", f"-I{prefix}/include", *prefix.glob("include/plankey/*.h"))


def test_add_subdirectory_without_redis(root, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.21)\nproject(outer C)\n"
        f'add_subdirectory("{root}" plankey)\nadd_subdirectory("{root}/examples/consumer" app)\n'
    )
    build(tmp_path, tmp_path / "build", "-DPLANKEY_REDIS=OFF", "-DPLANKEY_WERROR=ON")
    assert run(tmp_path / "build/app/consumer") == EXPECTED
    assert "hiredis" not in run("readelf", "-d", tmp_path / "build/plankey/libplankey.so")


def test_a_missing_library_names_its_package(root, tmp_path):
    hidden = [f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"]
    command = ["cmake", "-S", root, "-B", tmp_path, "-G", "Ninja", *hidden]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode != 0 and "libmsgpack-dev" in done.stderr


def test_the_demo(root, executable):
    assert "80 GiB -> 141 GiB" in run(root / "examples/demo.sh", executable.parent)
