# make demo    build, and run the main job on real input
# make check   the C tests, and the linters on what changed; quick, and without PyTorch
# make test    all tests and linters; its parts are lint, test-c, test-python and test-sanitize
# make bench   every benchmark, or some: make bench ONLY=cache
# make fuzz    every fuzzer, or some with ONLY=, for FUZZ_SECONDS each
# make soak    a million simulated schedules, a million operations under SIGKILL, two mounts,
#              and more rounds of the seeded TorchRec tests
# make matrix  other releases of TorchRec, Python and PyTorch; its parts are matrix-torchrec,
#              matrix-python and matrix-torch
# make format  rewrite the sources in the project's style
#
# Each installs the Debian and Python packages that it lacks.

# Outside the checkout, so that clones share one copy of PyTorch, and what was compiled and linted.
export DEV_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/plankey-dev
VENV ?= $(DEV_CACHE)/venv
JOBS ?= $(shell nproc)
FUZZ_SECONDS ?= 300

# For `make matrix`. The wheel is built on the last of the Pythons.
RELEASES ?= 1.2.0 1.3.0 1.4.0 1.5.0 1.5.1 1.6.1 1.7.0 1.8.0 1.9.0 1.9.1 1.9.2
PYTHONS ?= 3.10 3.11 3.12 3.13 3.14
# Each with its Python. On 3.13, PyTorch 2.6 cannot pickle the error of a load for the other ranks.
TORCHES ?= 2.6/3.12 2.14/3.13

BIN := $(VENV)/bin
CCACHE := CCACHE_DIR="$(DEV_CACHE)/ccache" CCACHE_BASEDIR="$(CURDIR)" CCACHE_NOHASHDIR=1 \
          CMAKE_C_COMPILER_LAUNCHER=ccache CMAKE_CXX_COMPILER_LAUNCHER=ccache
RUN := $(CCACHE) PATH="$(BIN):$$PATH" PYTHONPATH="$(CURDIR)/src/python"
CHECKED := -DPLANKEY_TESTS=ON -DPLANKEY_WERROR=ON -DPLANKEY_REDIS=ON
PYTHON_OPTIONS := -DPLANKEY_PYTHON=ON -DPython_EXECUTABLE="$(BIN)/python"
SANITIZE := -DCMAKE_C_COMPILER=clang -DCMAKE_BUILD_TYPE=Debug
ASAN := -O1 -fsanitize=address,undefined -fno-sanitize-recover=all
THREADED := test_threads test_store_vtable test_remote test_fingerprint
# The sanitizers of clang 14 cannot cope with the address randomisation of newer kernels.
NO_ASLR = $(shell setarch -R true 2>/dev/null && echo setarch -R)
CTEST := ctest --output-on-failure --no-tests=error -j $(JOBS) --test-dir
# One worker more than there are cores, since many tests wait for a disk, a lease or a time-out.
PYTEST := -m pytest -n $$(($(JOBS) + 1)) --dist loadfile
C_FILES = $(shell find include src tests examples -name '*.[ch]' -o -name '*.[ch]pp')

# $(call build,NAME,OPTIONS[,BUILD OPTIONS]) configures and builds .build/NAME.
build = cmake -S . -B .build/$(1) -G Ninja --log-level=WARNING $(2) >/dev/null && \
        cmake --build .build/$(1) -j $(JOBS) $(3)

.PHONY: all demo check test linters tools build-dev dev style lint format test-c test-sanitize \
        test-python matrix matrix-torchrec matrix-python matrix-torch bench fuzz soak clean
.NOTPARALLEL:

all:
	@.ci/install-packages build
	@$(call build,release,-DPLANKEY_EXAMPLES=ON)

demo: all
	@examples/demo.sh .build/release

check: style test-c

test: lint test-c test-python test-sanitize

linters:
	@.ci/install-packages test
	@.ci/install-python "$(VENV)" linters

tools: linters
	@.ci/install-python "$(VENV)" test

# Everything, with gcc. The extension lands in src/python/plankey, where the tests import it.
build-dev: linters
	@export $(CCACHE); $(call build,dev,$(CHECKED) $(PYTHON_OPTIONS) -DPLANKEY_EXAMPLES=ON \
	    -DCMAKE_C_COMPILER=gcc -DCMAKE_C_FLAGS=-g -DCMAKE_EXPORT_COMPILE_COMMANDS=ON)

dev: tools build-dev

# mypy sees only our own modules here. `lint` adds the checks that need PyTorch's types.
style: build-dev
	@$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/python .ci/tidy.py .build/dev "$(DEV_CACHE)/tidy" $(JOBS)
	$(BIN)/mypy --cache-dir .build/mypy --no-site-packages --ignore-missing-imports \
	    --no-warn-unused-ignores --allow-subclassing-any --allow-untyped-decorators \
	    --no-warn-return-any

lint: style tools
	$(BIN)/mypy --cache-dir "$(DEV_CACHE)/mypy"

format: linters
	@$(BIN)/clang-format -i $(C_FILES)
	@$(BIN)/ruff check --quiet --fix-only .
	@$(BIN)/ruff format --quiet .

test-c: build-dev
	$(CTEST) .build/dev

test-python: dev
	$(RUN) python $(PYTEST)

# The C tests, each fuzzer's corpus, and the tests of the command and of the extension.
test-sanitize: dev
	@export $(CCACHE); $(call build,asan,$(CHECKED) $(SANITIZE) $(PYTHON_OPTIONS) \
	    -DPLANKEY_FUZZERS=ON -DPLANKEY_SANITIZED_PYTHON=ON -DCMAKE_C_FLAGS="$(ASAN)")
	$(NO_ASLR) $(CTEST) .build/asan
	$(NO_ASLR) $(BIN)/python tests/fuzz/run.py .build/asan 0 $(JOBS)
	$(RUN) $(NO_ASLR) .build/asan/python $(PYTEST) @tests/sanitized.txt
	@export $(CCACHE); $(call build,tsan,$(CHECKED) $(SANITIZE) \
	    -DCMAKE_C_FLAGS="-O1 -fsanitize=thread",--target $(THREADED))
	$(NO_ASLR) $(CTEST) .build/tsan -R "^($$(echo $(THREADED) | tr ' ' '|'))$$"

matrix: matrix-torchrec matrix-python matrix-torch

matrix-torchrec: dev
	@.ci/install-torchrec "$(VENV)" $(RELEASES)
	TORCHREC_RELEASES="$(RELEASES)" $(RUN) pytest -rA tests/python/test_torchrec_releases.py

matrix-python: build-dev
	@.ci/matrix python "$(DEV_CACHE)/matrix" $(PYTHONS)

matrix-torch: build-dev
	@.ci/matrix torch "$(DEV_CACHE)/matrix" $(TORCHES)

bench: dev
	@for source in tests/bench/bench_*$(ONLY)*.c; do \
	    [ ! -e $$source ] || .build/dev/tests/$$(basename $$source .c) || exit; done
	@for source in tests/bench/bench_*$(ONLY)*.py; do \
	    [ ! -e $$source ] || $(RUN) python $$source || exit; done

fuzz: dev
	@export $(CCACHE); $(call build,fuzz,$(CHECKED) $(SANITIZE) -DPLANKEY_FUZZERS=ON \
	    -DCMAKE_C_FLAGS="$(ASAN) -fsanitize=fuzzer-no-link",--target fuzzers)
	$(NO_ASLR) $(BIN)/python tests/fuzz/run.py .build/fuzz $(FUZZ_SECONDS) $(JOBS) $(ONLY)

soak: dev
	@.ci/install-packages soak
	.build/dev/tests/simulation 1000000
	@work=$$(mktemp -d) && trap 'rm -rf "$$work"' EXIT && .build/dev/tests/soak "$$work" 1000000
	$(RUN) python tests/process/two_mounts.py 200
	TESTS_ROUNDS=5 $(RUN) python $(PYTEST) tests/python/test_torchrec_mutations.py \
	    tests/python/test_torchrec_processes.py -k "mutations or hash_seeds"

clean:
	rm -rf .build src/python/plankey/*.so
