# make demo    build, and run the main job on real input
# make test    all tests and linters; its parts are lint, test-c, test-sanitize and test-python
# make bench   every benchmark, or some: make bench ONLY=cache
# make fuzz    every fuzzer, for FUZZ_SECONDS each
# make soak    a million operations on one directory, under random SIGKILL
# make matrix  the TorchRec contract, on every supported release
# make format  rewrite the sources in the project's style
#
# Each installs the Debian and Python packages that it lacks.

# Outside the checkout, so that clones share one copy of PyTorch.
VENV ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/plankey-dev/venv
JOBS ?= $(shell nproc)
FUZZ_SECONDS ?= 300
# The releases of TorchRec for `make matrix`.
RELEASES ?= 1.2.0 1.3.0 1.4.0 1.5.0 1.5.1 1.6.1 1.7.0 1.8.0 1.9.0 1.9.1 1.9.2

BIN := $(VENV)/bin
RUN := PATH="$(BIN):$$PATH" PYTHONPATH="$(CURDIR)/src/python"
CHECKED := -DPLANKEY_TESTS=ON -DPLANKEY_WERROR=ON -DPLANKEY_REDIS=ON
SANITIZE := -DCMAKE_C_COMPILER=clang -DCMAKE_BUILD_TYPE=Debug
ASAN := -O1 -fsanitize=address,undefined -fno-sanitize-recover=all
THREADED := test_threads test_store_vtable test_remote
# The sanitizers of clang 14 cannot cope with the address randomisation of newer kernels.
NO_ASLR = $(shell setarch -R true 2>/dev/null && echo setarch -R)
CTEST := ctest --output-on-failure --no-tests=error -j $(JOBS) --test-dir
C_FILES = $(shell find include src tests examples -name '*.[ch]' -o -name '*.[ch]pp')

# $(call build,NAME,OPTIONS[,BUILD OPTIONS]) configures and builds .build/NAME.
build = cmake -S . -B .build/$(1) -G Ninja --log-level=WARNING $(2) >/dev/null && \
        cmake --build .build/$(1) -j $(JOBS) $(3)

.PHONY: all demo test tools dev lint format test-c test-sanitize test-python matrix bench fuzz soak clean
.NOTPARALLEL:

all:
	@.ci/install-packages build
	@$(call build,release,-DPLANKEY_EXAMPLES=ON)

demo: all
	@examples/demo.sh .build/release

test: lint test-c test-sanitize test-python

tools:
	@.ci/install-packages test
	@.ci/install-python "$(VENV)"

# Everything, with gcc. The extension lands in src/python/plankey, where the tests import it.
dev: tools
	@$(call build,dev,$(CHECKED) -DPLANKEY_EXAMPLES=ON -DPLANKEY_PYTHON=ON \
	    -DCMAKE_C_COMPILER=gcc -DCMAKE_C_FLAGS=-g -DPython_EXECUTABLE="$(BIN)/python" \
	    -DCMAKE_EXPORT_COMPILE_COMMANDS=ON)

lint: dev
	@$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	@printf '%s\n' $(filter %.c %.cpp,$(C_FILES)) | xargs -n 1 -P $(JOBS) $(BIN)/clang-tidy --quiet --extra-arg=-fno-caret-diagnostics -p .build/dev

format: tools
	@$(BIN)/clang-format -i $(C_FILES)
	@$(BIN)/ruff check --quiet --fix-only .
	@$(BIN)/ruff format --quiet .

test-c: dev
	$(CTEST) .build/dev

test-sanitize: tools
	@$(call build,asan,$(CHECKED) $(SANITIZE) -DCMAKE_C_FLAGS="$(ASAN)")
	$(NO_ASLR) $(CTEST) .build/asan
	@$(call build,tsan,$(CHECKED) $(SANITIZE) -DCMAKE_C_FLAGS="-O1 -fsanitize=thread",--target $(THREADED))
	$(NO_ASLR) $(CTEST) .build/tsan -R "^($$(echo $(THREADED) | tr ' ' '|'))$$"

test-python: dev
	$(RUN) pytest -n $(JOBS) --dist loadfile

matrix: dev
	@.ci/install-torchrec "$(VENV)" $(RELEASES)
	TORCHREC_RELEASES="$(RELEASES)" $(RUN) pytest -rA tests/python/test_torchrec_releases.py

bench: dev
	@for source in tests/bench/bench_*$(ONLY)*.c; do \
	    [ ! -e $$source ] || .build/dev/tests/$$(basename $$source .c) || exit; done
	@for source in tests/bench/bench_*$(ONLY)*.py; do \
	    [ ! -e $$source ] || $(RUN) python $$source || exit; done

fuzz: dev
	@$(call build,fuzz,$(CHECKED) $(SANITIZE) -DPLANKEY_FUZZERS=ON \
	    -DCMAKE_C_FLAGS="$(ASAN) -fsanitize=fuzzer-no-link",--target fuzzers)
	$(NO_ASLR) $(BIN)/python tests/fuzz/run.py .build/fuzz $(FUZZ_SECONDS) $(JOBS) $(ONLY)

soak: dev
	@work=$$(mktemp -d) && trap 'rm -rf "$$work"' EXIT && .build/dev/tests/soak "$$work" 1000000

clean:
	rm -rf .build src/python/plankey/*.so
