"""Changes one thing at a time in users' parts and in TorchRec, and compares with no cache."""

import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torchrec
from torchrec_generated import BLIND, EFFECTS, KNOBS, LOST, PARTS, PUT_BACK, READS, generate
from torchrec_launch import ROUNDS

SEARCHING = ("proposer", "partitioner", "cost model")


@pytest.fixture(autouse=True)
def own_environment():
    with mock.patch.dict(os.environ):
        yield
    sys.modules.pop("parts", None)


@pytest.mark.parametrize("part", PARTS)
def test_a_change_to_a_part_gets_its_own_plan(part, tmp_path):
    rng = random.Random(part)
    start = {knob: rng.randrange(1000) for knob in KNOBS}
    first = generate(part, start)
    assert first.run(tmp_path).shared
    for knob in KNOBS:
        numbers = {**start, knob: start[knob] + rng.choice([1, 2, 5, 7])}
        job = generate(part, numbers)
        assert job.run(tmp_path).shared
        assert job.plan == generate(part, numbers).uncached(), knob
        assert job.plan != first.plan or (knob == "attribute" and part in BLIND), knob
    moved = generate(part, start, commented=True)
    assert (moved.run(tmp_path).hit, moved.enumerated) == (True, False)
    assert moved.plan == first.plan


@pytest.mark.parametrize("round_", range(ROUNDS))
@pytest.mark.parametrize("salt", [None, "v1"])
@pytest.mark.parametrize("part", PARTS)
def test_each_input_that_a_part_reads_counts_and_a_restart_hits(part, salt, round_, tmp_path):
    rng, numbers = random.Random(f"{part} {salt} {round_}"), dict.fromkeys(KNOBS, 0)
    start = {name: rng.randrange(5) for name in rng.sample(sorted(READS), 3)}
    effect = rng.choice(sorted(EFFECTS.keys() - PUT_BACK.keys() - LOST.keys()))
    plans = []
    for reads in (start, *[start | {name: start[name] + rng.choice([1, 2])} for name in start]):

        def program(reads=reads):
            return generate(part, numbers, folder=tmp_path, reads=reads, effect=effect)

        plans.append(program().uncached())
        assert reads is start or plans[-1] != plans[0], reads
        for _ in range(2):
            job = program()
            outcome = job.run(tmp_path.with_suffix(".cache"), salt=salt)
            assert job.plan == plans[-1], (reads, outcome)
        assert (outcome.hit, outcome.reason, job.enumerated) == (True, "", False), reads


@pytest.mark.parametrize("round_", range(ROUNDS))
@pytest.mark.parametrize("salt", [None, "v1"])
@pytest.mark.parametrize("effect", [*PUT_BACK, *LOST])
def test_a_job_ends_as_an_uncached_one_does(effect, salt, round_, tmp_path):
    parts = [*SEARCHING, "enumerator", *["estimator"] * ("self." not in EFFECTS[effect][1])]
    part = random.Random(f"{effect} {salt} {round_}").choice(parts)

    def program():
        return generate(part, dict.fromkeys(KNOBS, 0), folder=tmp_path, effect=effect)

    untouched, job = program().seen(), program()
    expected = job.uncached(), job.seen()
    assert expected[1] != untouched
    for _ in range(2):
        job = program()
        outcome = job.run(tmp_path.with_suffix(".cache"), salt=salt)
        assert (job.plan, job.seen()) == expected, (part, outcome)
    assert outcome.hit == (effect in PUT_BACK or part not in SEARCHING), (part, outcome)
    stored = filter(Path.is_file, tmp_path.with_suffix(".cache").rglob("*"))
    assert b"hunter" not in b"".join(map(Path.read_bytes, stored))
    assert ("planning changes" in outcome.reason) == (effect in LOST), (part, outcome)


PLANNER = "distributed/planner/"
OPTIMIZER = 'optimizer_class = getattr(tensor, "_optimizer_classes", [None])[0]'

# Each changes the stock job's plan.
EDITS = {
    "NoopPerfModel.rate": (PLANNER + "perf_models.py", "return max(perfs)", "return -max(perfs)"),
    "to_sharding_plan": (
        PLANNER + "planners.py",
        "enforce_hbm=sharding_option.enforce_hbm",
        "enforce_hbm=True",
    ),
    "Perf.total": (PLANNER + "types.py", "self.fwd_compute\n", "-1e9 * self.fwd_compute\n"),
    "EmbeddingEnumerator._filter_sharding_types": (
        PLANNER + "enumerators.py",
        "if t != ShardingType.GRID_SHARD.value",
        "if t == ShardingType.ROW_WISE.value",
    ),
}

# It reads one more input, of which the precise request knows nothing.
FORK = (
    PLANNER + "shard_estimators.py",
    OPTIMIZER,
    f'{OPTIMIZER}; hbm_storage *= 1000 ** (sharder_data.fused_params.get("optimizer") == "adam")',
)


def copy_of_torchrec(root, *edits, commented=False):
    package = root / "torchrec"
    shutil.copytree(Path(torchrec.__file__).parent, package, copy_function=os.symlink)

    def rewrite(name, change):
        text = (package / name).read_text()
        assert change(text) != text, name
        (package / name).unlink()  # The link, not its target.
        (package / name).write_text(change(text))

    for name, old, new in edits:
        rewrite(name, lambda text, old=old, new=new: text.replace(old, new))
    for name in ("planners.py", "perf_models.py") if commented else ():
        rewrite(PLANNER + name, lambda text: text.replace("\n    def ", "\n\n    # Hi.\n    def "))
    return str(root)


def plan_in_copies(seed, *runs):
    script = Path(__file__).with_name("torchrec_copies.py")
    environment = {"PYTHONHASHSEED": seed, "PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output(
        [sys.executable, "-B", script],
        input=json.dumps(runs).encode(),
        env=os.environ | environment,
    )
    return [json.loads(line) for line in output.splitlines()]


def test_edits_to_a_copy_of_torchrec(tmp_path):
    cache = str(tmp_path / "cache")

    def run(name, *edits, parts=("stock",), commented=False):
        return copy_of_torchrec(tmp_path / name, *edits, commented=commented), cache, parts

    own = ("stock", "sharder", "enumerator", "proposer")
    (stock, *_), *edited, (fork, adam, lr) = plan_in_copies(
        "1",
        run("stock", parts=own),
        *[run(name, edit) for name, edit in EDITS.items()],
        run("fork", FORK, parts=("stock", "adam", "lr")),
    )
    for name, [found] in zip(EDITS, edited, strict=True):
        assert not found["hit"], name
        assert found["plan"] == found["uncached"], name
        assert found["plan"] != stock["plan"], name
    assert fork["plan"] != adam["plan"] == adam["uncached"]
    assert (lr["hit"], lr["enumerated"]) == (True, True)

    def version(text):
        return "version.py", torchrec.__version__, text

    moved, [edit], [old] = plan_in_copies(
        "2",
        run("moved", version(torchrec.__version__ + "+cu128"), parts=own, commented=True),
        run("moved edit", EDITS["NoopPerfModel.rate"], commented=True),
        run("old", version("1.1.0")),
    )
    for found in (*moved, edit):
        assert (found["hit"], found["enumerated"], found["reason"]) == (True, False, "")
    assert edit["plan"] == edited[0][0]["plan"]
    assert "needs TorchRec 1.2 or later" in old["reason"]
    assert old["plan"] == old["uncached"]
