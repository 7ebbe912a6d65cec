"""The ways that a C or C++ project takes the library in."""

import ctypes
import os
import subprocess

import msgpack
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


def test_the_cpp_in_the_docs_builds_from_the_installed_headers(root, prefix, tmp_path):
    page = (root / "docs/guide/own-planner.md").read_text()
    (tmp_path / "main.cpp").write_text(page.split("```cpp\n")[1].split("```")[0])
    folder = next(prefix.rglob("libplankey.so")).parent
    flags = ["-std=c++20", "-Wall", "-Wextra", "-Werror", f"-I{prefix}/include", f"-L{folder}"]
    run("g++", *flags, tmp_path / "main.cpp", "-lplankey", "-o", tmp_path / "main")
    env = {"LD_LIBRARY_PATH": str(folder), "PLANKEY_CACHE": str(tmp_path / "cache")}
    for outcome in ("stored", "hit"):
        assert run(tmp_path / "main", **env) == f"{outcome}: 2 stages\n"


def test_a_fully_static_link_by_pkg_config(root, prefix, tmp_path):
    folder = next(prefix.rglob("plankey.pc")).parent
    flags = run(
        "pkg-config", "--static", "--cflags", "--libs", "plankey", PKG_CONFIG_PATH=str(folder)
    )
    program = tmp_path / "planner"
    run("gcc", "-static", *root.glob("examples/greedy/*.c"), "-o", program, *flags.split())
    assert "no dynamic section" in run("readelf", "-d", program)
    # A hit needs the entry's checksum, which the two builds compute with different code.
    cache = {"PLANKEY_CACHE": str(tmp_path / "cache")}
    assert run(program, **cache).endswith("planned\n")
    assert run(root / ".build/dev/examples/greedy_planner", **cache).endswith("hit\n")


def test_dynamic_builds_keep_the_widest_xxh3(root, executable):
    build = executable.parent
    probed = "PLANKEY_HAVE_XXH_DISPATCH:INTERNAL=1" in (build / "CMakeCache.txt").read_text()
    for library in (build / "libplankey.so", root / "src/python/plankey/_core.abi3.so"):
        assert ("XXH3_128bits_update_dispatch" in run("nm", "-D", library)) == probed


PARENT = """
cmake_minimum_required(VERSION 3.21)
project(parent C)
include(FetchContent)
FetchContent_Declare(plankey SOURCE_DIR "{root}")
FetchContent_MakeAvailable(plankey)
add_subdirectory("{root}/examples/consumer" app)

add_library(parent STATIC parent.c)
target_link_libraries(parent PRIVATE plankey::static)
install(TARGETS parent EXPORT parent)
install(EXPORT parent NAMESPACE parent:: DESTINATION lib/cmake/parent FILE parentTargets.cmake)
install(FILES parentConfig.cmake DESTINATION lib/cmake/parent)
export(EXPORT parent NAMESPACE parent:: FILE parentTargets.cmake)
configure_file(parentConfig.cmake . COPYONLY)

add_executable(standalone child/main.c)
target_link_libraries(standalone PRIVATE parent -static)
"""
PARENT_CONFIG = """
include(CMakeFindDependencyMacro)
find_dependency(plankey)
include(${CMAKE_CURRENT_LIST_DIR}/parentTargets.cmake)
"""
CHILD = """
cmake_minimum_required(VERSION 3.21)
project(child C)
find_package(parent REQUIRED)
add_executable(child main.c)
target_link_libraries(child PRIVATE parent::parent -static)
"""


def test_a_parent_embeds_it_without_options_and_exports_its_own_library(root, tmp_path, general):
    (tmp_path / "child").mkdir()
    consumer = (root / "examples/consumer/main.c").read_text()
    files = {
        "CMakeLists.txt": PARENT.format(root=root),
        "parentConfig.cmake": PARENT_CONFIG,
        "parent.c": consumer.replace("int main(", "int print_key("),
        "child/CMakeLists.txt": CHILD,
        "child/main.c": "int print_key(void);\nint main(void) { return print_key(); }\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    tree = tmp_path / "build"
    embedded = tree / "_deps/plankey-build"
    build(
        tmp_path,
        tree,
        "-DPLANKEY_REDIS=OFF",
        "-DPLANKEY_JSON=OFF",
        "-DPLANKEY_WERROR=ON",
        target="all",
    )
    assert run(tree / "app/consumer") == run(tree / "standalone") == EXPECTED
    needed = run("readelf", "-d", embedded / "libplankey.so")
    assert "hiredis" not in needed and "jansson" not in needed

    library = ctypes.CDLL(str(embedded / "libplankey.so"))
    context, cache, out = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.byref(ctypes.c_void_p())
    library.plankey_error_message.restype = ctypes.c_char_p
    (packed := tmp_path / "context.msgpack").write_bytes(msgpack.packb(general))
    assert library.plankey_context_read(bytes(packed), ctypes.byref(context)) == 0
    assert library.plankey_plan_read(bytes(root / "tests/vectors/small.pin.json"), out) != 0
    assert b"built without Jansson" in library.plankey_error_message()
    assert library.plankey_cache_open(bytes(tmp_path / "cache"), None, ctypes.byref(cache)) == 0
    planned, pin = [], bytes(tmp_path / "pin.json")
    planner = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: planned.append(True) or 0)
    assert library.plankey_pin_run(pin, cache, context, planner, None, None, None, None) != 0
    assert b"built without Jansson" in library.plankey_error_message() and not planned

    run("cmake", "--install", tree, "--prefix", tmp_path / "alone")
    assert not list((tmp_path / "alone").rglob("*plankey*"))
    build(tmp_path, tree, "-DPLANKEY_INSTALL=ON", target="all")
    run("cmake", "--install", tree, "--prefix", tmp_path / "both")

    for name, path in {"installed": tmp_path / "both", "in-place": f"{tree};{embedded}"}.items():
        build(tmp_path / "child", tmp_path / name, f"-DCMAKE_PREFIX_PATH={path}", target="child")
        assert run(tmp_path / name / "child") == EXPECTED
        assert "no dynamic section" in run("readelf", "-d", tmp_path / name / "child")


def test_all_missing_libraries_are_named_with_their_packages(root, tmp_path):
    hidden = [f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"]
    command = ["cmake", "-S", root, "-B", tmp_path, "-G", "Ninja", *hidden]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode != 0
    assert all(f"lib{name}-dev" in done.stderr for name in ("msgpack", "ssl", "xxhash", "jansson"))


def test_the_demo(root, executable):
    assert "80 GiB -> 141 GiB" in run(root / "examples/demo.sh", executable.parent)
