"""No secret reaches a store, a pin or a line of output, and a changed one still misses."""

import argparse
import collections
import dataclasses
import json
import os
import random
import re
import shutil
import socket
import subprocess
from pathlib import Path

import msgpack
import pytest
import release_1_1_job as old_job

import plankey

MARK = "made-up-Tok3n"
SECRET, ROTATED = f"{MARK}-0123456789", f"{MARK}-9876543210"
HIDDEN = r"<hidden [0-9a-f]{12}>"


def job(inputs=1):
    return {"planner": {"name": "planner", "version": "1"}, "inputs": inputs}


def plan():
    return {"value": 1}


def stored(folder):
    return b"".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())


def shown(value):
    return str(plankey.diff(None, value))


@pytest.fixture
def cache(tmp_path):
    return plankey.Cache(tmp_path / "cache")


@pytest.fixture
def refusing():
    """An address of ours where nothing listens."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound.getsockname()[1]}"


@dataclasses.dataclass
class Config:
    stages: int
    api_key: str


def interpolated(_):
    import omegaconf

    return omegaconf.OmegaConf.create({"login": "${oc.env:SERVICE_TOKEN}"})


BY_NAME_OR_FORM = {
    "field": lambda secret: {"hub_token": secret},
    "bytes": lambda secret: {"password": secret.encode()},
    "namespace": lambda secret: argparse.Namespace(stages=4, wandbApiKey=secret),
    "dataclass": lambda secret: Config(4, secret),
    "ordered": lambda secret: collections.OrderedDict(a=1, client_secret=secret),
    "list": lambda secret: {"api_keys": [secret]},
    "map": lambda secret: {"credentials": {"deep": {"pem": secret}}},
    "copied": lambda secret: {"a": f"/run/{secret}/x", "token": secret},
    "url": lambda secret: f"postgresql://ml:{secret}@db.example/plans",
    "url with a slash": lambda secret: f"redis://:a/{secret}@b@db.example:6379",
    "url with no user": lambda secret: f"https://{secret}@git.example/team",
    "query": lambda secret: f"https://blobs.example/x?sv=1&sig={secret}&b=2",
    "connection string": lambda secret: f"AccountName=a;AccountKey={secret};Suffix=b",
    "arguments": lambda secret: ["train.py", "--hf-token", secret],
    "command": lambda secret: f"train.py --token {secret} --lr 1",
    "json": lambda secret: json.dumps({"lr": 1, "password": secret}),
    "yaml": lambda secret: f"lr: 1\npassword: {secret}\n",
    "ini": lambda secret: f"[db]\npassword = {secret}\n",
    "toml": lambda secret: f'lr      = 1\ntoken   = "{secret}"\n',
    "variables": lambda secret: {"env": [{"name": "HF_TOKEN", "value": secret}]},
    "header line": lambda secret: f"Authorization: Basic {secret}",
    "header": lambda secret: {"headers": {"Authorization": f"Bearer {secret}"}},
}
BY_ENVIRONMENT = {
    "equal": lambda secret: {"login": secret},
    "within": lambda secret: {"path": Path("/run", secret)},
    "key": lambda secret: {secret: 1},
    "set": lambda secret: {"a", secret, "z" * 40},
    "packed": lambda secret: msgpack.packb([1, secret]),
    "omegaconf": interpolated,
}


@pytest.mark.parametrize("place", [*BY_NAME_OR_FORM, *BY_ENVIRONMENT])
def test_a_secret_among_the_inputs(cache, cli, tmp_path, monkeypatch, capfd, place):
    make, said, keys = (BY_NAME_OR_FORM | BY_ENVIRONMENT)[place], [], []
    for secret in (SECRET, ROTATED):
        if place in BY_ENVIRONMENT:
            monkeypatch.setenv("SERVICE_TOKEN", secret)
        context, request = job({"config": make(secret)}), job([make(secret)])
        outcome = cache.plan(context, plan, request=request)
        assert outcome.shared and not outcome.hit and outcome.key == plankey.Context(context).key()
        assert cache.plan(context, plan).hit
        pinned = cache.plan(context, plan, pin=tmp_path / "pin.json")
        assert ("since it was planned" in pinned.reason) == (secret == ROTATED)
        said += [outcome.reason, pinned.reason]
        keys.append(outcome.key.hex())
    assert "inputs[0]" in outcome.reason and "inputs.config" in pinned.reason

    monkeypatch.delenv("SERVICE_TOKEN", raising=False)
    said.append(cli("diff", *keys, status=1).stdout)
    assert "inputs.config" in said[-1]
    assert cli("verify").stdout == "2 whole entries, 0 problems\n"
    cli("copy", cache.location, tmp_path / "copy")
    for command in (["show"], ["show", "--json"], ["get", "--pin"]):
        said.append(cli(*command, keys[0], "--cache", tmp_path / "copy").stdout)
    assert json.loads(said[-1])["planned_for"]["key"] == keys[0]
    assert MARK not in "".join([*said, *capfd.readouterr()])
    assert MARK.encode() not in stored(tmp_path)


def test_a_secret_in_each_part_of_a_table_context(cli, save, tmp_path, small, small_plan):
    def planted(secret):
        context = json.loads(json.dumps(small))
        for part in (
            context["planner"],
            context["topology"]["params"],
            context["reservation"]["params"],
            context["constraints"]["users"],
            context["search_space"][1]["params"],
        ):
            part["access_token"] = secret
        return save(context)

    first, second = planted(SECRET), planted(ROTATED)
    label = f"https://ci:{SECRET}@ci.example"
    runs = [cli("run", first, "--label", label, "--", "cat", save(small_plan))]
    key = cli("key", first).stdout.strip()
    assert cli("diff", key, first).stdout == ""
    runs += [cli("get", "--pin", first), cli("get", "--pin", key), cli("show", key), cli("ls")]
    assert runs[1].stdout == runs[2].stdout and "rank_times" in runs[1].stdout
    runs += [cli("diff", first, second, status=1), cli("explain", second, status=1)]
    assert re.search(f'planner.access_token: "{HIDDEN}" -> "{HIDDEN}"', runs[-1].stdout)
    assert MARK not in "".join(run.stdout + run.stderr for run in runs)
    assert MARK.encode() not in stored(tmp_path / "cache")


def test_a_process_without_the_variable_sees_no_false_change_and_no_secret(cache, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", SECRET)
    cache.plan(job({"login": SECRET, "also": {f"x {SECRET}", "y"}, "n": 1}), plan)
    monkeypatch.delenv("SERVICE_TOKEN")
    same = cache.explain(job({"login": SECRET, "also": {f"x {SECRET}", "y"}, "n": 2}))
    assert str(same.diff).strip() == "inputs.n: 1 -> 2"
    rotated = cache.explain(job({"login": ROTATED, "also": {f"x {SECRET}", "y"}, "n": 1}))
    assert re.fullmatch(f'inputs.login: "{HIDDEN}" -> "{HIDDEN}"\\s*', str(rotated.diff))


@pytest.mark.parametrize(
    "value", [{"api_key": ROTATED}, [f"redis://:{ROTATED}@host"], {"note": f"for {SECRET}"}]
)
def test_a_plan_that_holds_a_secret_is_returned_and_not_kept(cache, tmp_path, value):
    context = job({"token": SECRET})
    outcome = cache.plan(context, lambda: {"value": value})
    assert outcome.plan == {"value": value} and not outcome.shared
    assert re.search(r"value\S+: holds what looks like a credential", outcome.reason)
    with pytest.raises(plankey.Error, match="credential"):
        cache.plan(context, lambda: {"value": value}, pin=tmp_path / "pin.json")
    assert MARK not in outcome.reason and MARK.encode() not in stored(tmp_path)


def test_ordinary_plans_are_kept(cache, monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "embedding")
    monkeypatch.setenv("MOE_TOKEN_DISPATCHER", "alltoall")
    value = {
        "token": "table_wise",
        "cls_token": "cuda:0,cuda:1",
        "class_token": "Shard(dim=0)",
        "dist_token": "RowwiseParallel",
        "pairs": [["token", "position"]],
        "stages": ["layer:3@gpu0", "embedding_bags", "alltoall", "image:1.2@sha256:ab"],
    }
    assert cache.plan(job(), lambda: {"value": value}).shared


@pytest.mark.parametrize(
    "name",
    [
        "token",
        "HF_TOKEN",
        "hub_token",
        "accessToken",
        "hftoken",
        "api_key",
        "apiKey",
        "X-Api-Key",
        "apikey",
        "password",
        "PGPASSWORD",
        "db_pass",
        "MYSQL_PWD",
        "passphrase",
        "secret",
        "client_secret",
        "aws_secret_access_key",
        "AWS_ACCESS_KEY_ID",
        "private_key",
        "credentials",
        "auth",
        "planner._token_value",
        "token2",
    ],
)
def test_names_of_credentials(name):
    assert re.search(HIDDEN, shown({name: "plain"}))


@pytest.mark.parametrize(
    "name",
    [
        "max_tokens",
        "tokens",
        "tokenizer",
        "token_dispatcher",
        "token_id",
        "eos_token",
        "pad_token",
        "key",
        "sort_key",
        "cache_key",
        "keys",
        "password_file",
        "secret_name",
        "forward_pass",
        "author",
        "pwd",
        "path",
        "secretary",
    ],
)
def test_ordinary_names(name):
    assert "plain" in shown({name: "plain"})


@pytest.mark.parametrize(
    "text",
    [
        "https://example.org:8080/a@b?x=1&max_tokens=100000000",
        "ssh://git@example.org:22/team",
        "abfs://plans@account.example/x",
        "http://[::1]:80/",
        "ann@example.org: a:b",
        "token=cls, key=value",
    ],
)
def test_ordinary_text(text):
    assert text in shown(text)


def test_what_surrounds_a_secret_stays_readable():
    url = f"postgresql://ml:{SECRET}@db.example/plans"
    assert re.search(rf'"postgresql://ml:\*\*\*@db.example/plans {HIDDEN}"', shown(url))
    assert "<|endoftext|>" in shown({"token": "<|endoftext|>"})


def test_any_text_differs_from_another_exactly_when_it_is_not_equal():
    pieces = [*":/@=?&\"' ;é\n", "://", "redis", "password", "--token", "***", "x1y2z3w4", "80"]
    draw = random.Random(1)
    for _ in range(3000):
        a, b = ("".join(draw.choices(pieces, k=draw.randrange(12))) for _ in range(2))
        assert bool(plankey.diff([a, {a}], [b, {b}])) == (a != b)
        assert not plankey.diff(a, a)


def test_what_release_1_1_stored_is_hidden_when_printed_or_copied(cache, cli, tmp_path):
    frozen = Path(old_job.__file__).parent / "release-1.1"
    shutil.copytree(frozen / "cache", cache.location)
    assert old_job.TOKEN.encode() in stored(cache.location)
    said = [cli("show", frozen / "tables.pin.json", "--json").stdout]
    for entry in cache.list():
        said.append(cli("show", entry.key).stdout)
    for context in (old_job.GENERAL, old_job.SMALL):
        key = plankey.Context(context).key()
        said.append(cli("get", "--pin", key).stdout)
        assert re.search(HIDDEN, said[-1])
    said.append(cache.explain(old_job.GENERAL | {"inputs": {}}).summary)
    changed = old_job.SMALL | {"planner": old_job.SMALL["planner"] | {"tracker": None}}
    said.append(cache.plan(changed, plan, pin=frozen / "tables.pin.json").reason)
    assert "planner.tracker" in said[-1] and MARK not in "".join(said)
    cli("copy", cache.location, tmp_path / "copy")
    assert MARK.encode() not in stored(tmp_path / "copy")


@pytest.mark.parametrize(
    "url",
    [
        f"redis://:{SECRET}@ADDRESS/0",
        f"redis://{SECRET}@ADDRESS",
        f"redis://me:a/b@c {SECRET}@ADDRESS",
        f"redis://me:{SECRET * 30}@ADDRESS",
        f"/jobs/redis:/:{SECRET}@ADDRESS",
        f"me:{SECRET}@ADDRESS/0",
    ],
    ids=["plain", "lone", "unescaped", "long", "made a path", "no scheme"],
)
def test_no_argument_echoes_a_password(executable, tmp_path, refusing, url):
    url = url.replace("ADDRESS", refusing)
    lines = [[url], [f"--{url}"], ["ls", f"--mode={url}"], ["key", "--format", url, "-"]]
    lines += [["gc", option, url] for option in ("--max-age", "--max-size", "--cache")]
    lines += [
        [name, url]
        for name in ["key", "get", "explain", "show", "ls", "rm", "fingerprint", "stats"]
    ]
    lines += [[name, url, url] for name in ("put", "diff", "copy")]
    for line in lines:
        done = subprocess.run([executable, *line], capture_output=True, text=True, cwd=tmp_path)
        assert done.returncode >= 2 and MARK not in done.stdout + done.stderr, done.stderr
    assert not list(tmp_path.iterdir())
    for option in ("mode", "timeout", "max_size"):
        with pytest.raises(plankey.InvalidError) as raised:
            plankey.Cache(**{option: url})
        assert MARK not in str(raised.value)


@pytest.mark.parametrize("decorated", [False, True])
def test_no_condition_names_a_secret_of_the_inputs(decorated, tmp_path):
    def look(token):
        return {"value": os.path.exists(tmp_path / f"{token}.json")}

    cache = plankey.Cache(tmp_path / "cache")
    if decorated:
        (look := plankey.cached(cache)(look))(SECRET)
        outcome = look.last
    else:
        context = {"planner": {"name": "p", "version": "1"}, "inputs": {"hub_token": SECRET}}
        outcome = cache.plan(context, lambda: look(SECRET))
    assert not outcome.shared and "holds a credential" in outcome.reason


def test_a_token_is_known_without_its_scheme(tmp_path):
    split = plankey.cached(tmp_path)(lambda headers: headers["Authorization"].split()[1])
    assert split({"Authorization": f"Bearer {SECRET}"}) == SECRET
    assert not split.last.shared


def test_the_decorator_its_conditions_and_the_log(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("PLANKEY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PLANKEY_LOG", str(tmp_path / "log.jsonl"))
    said = []

    @plankey.cached
    def place(config, look=False, echo=False):
        found = look and os.path.exists(tmp_path / os.environ["SERVICE_TOKEN"])
        if echo:  # The argument itself would be stored as the way to it.
            return dataclasses.replace(config)
        return [config.stages, found, bool(os.environ["SERVICE_TOKEN"])]

    for secret in (SECRET, ROTATED):
        monkeypatch.setenv("SERVICE_TOKEN", secret)
        for options in ({}, {"look": True}, {"echo": True}):
            place(Config(4, secret), **options)
            said.append(place.last.reason)
            assert place.last.shared == (not options), place.last.reason
    assert "config.api_key" in said[3]
    assert MARK not in "".join([*said, *capfd.readouterr()])
    assert MARK.encode() not in stored(tmp_path) and (tmp_path / "log.jsonl").exists()


def test_the_command_line_of_a_planner(cli, save, tmp_path):
    runs = []
    for secret in (SECRET, ROTATED):
        command = ["sh", "-c", """echo '{"value": 1}'""", "--token", secret]
        runs.append(cli("run", save(job()), "--", *command, f"https://ml:{secret}@db.example"))
        assert "miss" in runs[-1].stderr and "stored" in runs[-1].stderr
    runs += [cli("show", save(job()), "--json"), cli("explain", save(job(2)), status=1)]
    assert MARK not in "".join(run.stdout + run.stderr for run in runs)
    assert MARK.encode() not in stored(tmp_path)


def test_the_attributes_that_release_1_1_copied_into_a_pin(cache, tmp_path, small):
    pin = json.loads((Path(old_job.__file__).parent / "small.pin.json").read_text())
    settings = {"class": "MyPlanner2", "notes": [{"x": SECRET}]}
    pin["planned_for"]["planner"] |= {"adapter": 1, "code": {"Mine": "1"}, "settings": settings}
    (tmp_path / "pin.json").write_text(json.dumps(pin))
    reason = cache.plan(small, plan, pin=tmp_path / "pin.json").reason
    assert "MyPlanner2" in reason and re.search(HIDDEN, reason) and MARK not in reason


HUB = {"api_key": "made-up-Key-123", "credentials": {"user": "made-up-Ann-123"}}


class Loader:
    def __init__(self):
        self.hub_token = "made-up-Tok-456"

    def source(self):
        return {"src": self.hub_token}


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (lambda hf_token: {"src": hf_token}, ["made-up-Tok-123"]),
        (lambda cfg: {"src": f"https://hub/{cfg['api_key']}/x"}, [HUB]),
        (lambda cfg: {"src": cfg["credentials"]["user"]}, [HUB]),
        (lambda argv: {"src": argv[2]}, [["train", "--hf-token", "made-up-Tok-123"]]),
        (lambda env: {"src": env[0]["value"]}, [[{"name": "HF_TOKEN", "value": "made-up-T-123"}]]),
        (lambda unkeyed: {"src": unkeyed.hub_token}, [Loader()]),
        (lambda: {"src": HUB["api_key"]}, []),
        (Loader.source, [Loader()]),
    ],
)
def test_a_cached_function_does_not_store_a_secret_that_it_reaches(tmp_path, function, arguments):
    ignore = {"unkeyed"} & set(function.__code__.co_varnames)
    cached = plankey.cached(tmp_path, ignore=ignore)(function)
    assert cached(*arguments) == function(*arguments)
    assert "not stored: value.src: holds what looks like a credential" in cached.last.reason
    assert not plankey.Cache(tmp_path).list()


def test_a_cached_function_may_hold_a_secret_that_it_does_not_return(tmp_path, monkeypatch):
    monkeypatch.setenv("PLANKEY_LOG", str(tmp_path / "log"))
    cached = plankey.cached(tmp_path, label=f"with {HUB['api_key']}")(lambda cfg: [*cfg, 0])
    assert cached(HUB) == cached(HUB) and cached.last.hit
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(b"made-up" in path.read_bytes() for path in files)
