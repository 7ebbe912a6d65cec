"""The command on general contexts, and on what requests leave in a cache."""

import json

import plankey

GIB = 1 << 30


def test_put_get_and_run(cli, save, general, general_plan):
    context, plan = save(general), save(general_plan)
    assert "nothing is stored" in cli("get", context, status=1).stderr
    assert "stored" in cli("run", context, "--", "cat", plan).stderr
    key = cli("key", context).stdout.strip()
    for arguments in (["get", context], ["get", key[:8]], ["run", context, "--", "cat", plan]):
        assert json.loads(cli(*arguments).stdout) == general_plan
    assert json.loads(cli("put", context, plan, "--json").stdout) == {
        "key": key,
        "outcome": "found",
    }


def test_a_bad_plan_is_named_and_not_stored(cli, save, general, small_plan):
    for plan, message in (
        ({"value": 1, "usage": {"höst": 64}}, "does not fit by 1 B"),
        ({"value": 1, "usage": {"gpu9": 1}}, "usage.gpu9: the context has no budget"),
        ({"valeu": 1}, "valeu: unknown field; the fields here are value"),
        (small_plan, "needs a general plan"),
    ):
        path = save(plan)
        assert message in cli("put", save(general), path, status=2).stderr
        assert message in cli("run", save(general), "--", "cat", path, status=2).stderr
    assert cli("ls").stdout == ""


def test_diff_and_explain(cli, save, general, general_plan):
    stored = save(general)
    key = cli("put", stored, save(general_plan)).stdout.strip()
    general["budgets"]["gpu1"] -= 1
    assert cli("diff", stored, save(general)).stdout == ""
    assert "budgets.gpu1" in cli("diff", "--value", stored, save(general), status=1).stdout
    general["inputs"]["dtype"] = "fp8"
    for arguments in (["diff", stored], ["diff", key], ["explain"]):
        assert 'inputs.dtype: "bf16" -> "fp8"' in cli(*arguments, save(general), status=1).stdout
    # Values that only happen to have these fields are still compared as values.
    a, b = ({"inputs": n, "planner": "mine"} for n in (1, 2))
    assert cli("diff", save(a), save(b), status=1).stdout == "inputs: 1 -> 2\n"


def test_show_draws_usage_against_budgets(cli, save, general):
    general["budgets"] = {"gpu0": 8 * GIB, "\x1b[2Jhost": GIB}
    context = save(general)
    cli("put", context, save({"value": [1, 2], "usage": {"gpu0": 2 * GIB}}))
    shown = cli("show", context).stdout
    lines = [" ".join(line.split()) for line in shown.splitlines()]
    assert "planner stages 2.1" in lines and "value [1, 2]" in lines and "\x1b" not in shown
    assert "gpu0 ####............ 2 GiB of 8 GiB" in lines
    assert lines[-1].endswith("################ 1 GiB of 1 GiB (not stated, so counted as full)")
    (slot,) = json.loads(cli("show", context, "--json").stdout)["slots"]
    assert (slot["budgets"], slot["plan"]["usage"]) == (general["budgets"], {"gpu0": 2 * GIB})


def test_a_plan_with_a_request_counts_once_and_is_copied_with_it(
    cli, tmp_path, general, general_plan
):
    request = general | {"inputs": "cheap"}
    roomy = general | {"budgets": general["budgets"] | {"gpu1": 81 * GIB}}
    with plankey.Cache(tmp_path / "cache") as cache:
        key = cache.plan(general, lambda: general_plan, request=request).key
        assert cache.plan(roomy, lambda: general_plan).key == key  # equal bytes in a second slot
    (row,) = json.loads(cli("ls", "--json").stdout)
    assert (row["key"], row["slots"]) == (key.hex(), 2)
    assert json.loads(cli("stats", "--json").stdout)["entries"] == 1
    assert (
        json.loads(cli("copy", tmp_path / "cache", tmp_path / "copy", "--json").stdout)["copied"]
        == 2
    )
    with plankey.Cache(tmp_path / "copy") as copy:
        assert copy.plan(lambda: None, lambda: None, request=request).hit
        assert copy.plan(roomy, lambda: None).hit
    assert json.loads(cli("gc", "--max-size=0", "--json").stdout)["removed_entries"] == 1
    assert not list((tmp_path / "cache").glob("*/??/*"))
