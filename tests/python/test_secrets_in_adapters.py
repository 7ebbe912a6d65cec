"""A marked secret in every place that users' objects reach through the PyTorch front ends."""

import argparse
import dataclasses
import functools
import types
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
import torchrec_jobs as jobs
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner
from torchrec.distributed.planner.partitioners import GreedyPerfPartitioner
from torchrec.distributed.planner.proposers import GreedyProposer
from torchrec.distributed.planner.storage_reservations import FixedPercentageStorageReservation

import plankey
import plankey.torch
from plankey.dcp import CachedLoadPlanner, CachedReader

MARK = "made-up-Tok3n"
SECRETS = [f"{MARK}-0123456789", f"{MARK}-9876543210"]


@pytest.fixture
def said(tmp_path, monkeypatch, cli, capfd, caplog):
    """A list for what a test is told. In the end that, every file, and the output of every command
    that reads the cache, are searched."""
    monkeypatch.setenv("PLANKEY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PLANKEY_LOG", str(tmp_path / "log.jsonl"))
    lines = []
    yield lines
    keys = [entry.key for entry in plankey.Cache().list()]
    for key in keys:
        lines += [cli("show", key, *options).stdout for options in (["--all"], ["--json"])]
    if len(keys) > 1:
        lines.append(cli("diff", *keys[:2], status=1).stdout)
    lines += [cli("ls").stdout, *capfd.readouterr(), *map(str, caplog.get_records("call"))]
    assert [line for line in map(str, lines) if MARK in line] == []
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path for path in files if MARK.encode() in path.read_bytes()] == []


@dataclasses.dataclass
class Config:
    where: object


def in_every_shape(secret):
    """Under names that do not give it away."""
    return types.SimpleNamespace(
        text=secret,
        data=secret.encode(),
        path=Path(secret),
        nested=Config([{"a": (secret,)}, {secret}, {secret: 1}]),
        arguments=argparse.Namespace(x=secret),
        bound=functools.partial(str.startswith, secret),
    )


class Holder:
    def holding(self, secret):
        self.note, self.config = secret, in_every_shape(secret)
        return self


class Planner(Holder, EmbeddingShardingPlanner):
    pass


class Proposer(Holder, GreedyProposer):
    def propose(self):
        return super().propose() if self.note and self.config else None


class Partitioner(Holder, GreedyPerfPartitioner):
    pass


class Sharder(Holder, EmbeddingBagCollectionSharder):
    pass


class Reservation(Holder, FixedPercentageStorageReservation):
    pass


class Stats(Holder, jobs.LinearStats):
    pass


class Counting(GreedyProposer):
    """A hit puts back what the search changed, which here lies beside the secret."""

    def __init__(self, secret):
        super().__init__()
        self.state = {"login": secret, "proposals": 0}

    def propose(self):
        self.state["proposals"] += 1
        return super().propose()


def planner_holding(secret):
    job = jobs.Job(kind=Planner)
    job.planner.holding(secret)
    return job


def model_holding(secret):
    module = jobs.model()
    Holder.holding(module["sparse"], secret)
    Holder.holding(module, secret)
    return jobs.Job(module, kind=Planner)


PLACES = {
    "planner": planner_holding,
    "model": model_holding,
    "proposer": lambda secret: jobs.Job(proposer=Proposer().holding(secret)),
    "changed": lambda secret: jobs.Job(proposer=Counting(secret)),
    "partitioner": lambda secret: jobs.Job(partitioner=Partitioner().holding(secret)),
    "sharder": lambda secret: jobs.Job(sharders=[Sharder().holding(secret)]),
    "reservation": lambda secret: jobs.Job(storage_reservation=Reservation(0.1).holding(secret)),
    "statistics": lambda secret: jobs.Job(constraints=jobs.offloaded(Stats().holding(secret))),
    "closure": lambda secret: jobs.Job(partitioner=jobs.Then(lambda plan: secret and plan)),
    "fused params": lambda secret: jobs.Job(
        sharders=[EmbeddingBagCollectionSharder(fused_params={"ps_password": secret})]
    ),
}


@pytest.mark.parametrize("place", PLACES)
def test_torchrec(said, tmp_path, place):
    first = PLACES[place](SECRETS[0]).run(None, pin=tmp_path / "pin.json")
    assert first.key is not None, first.reason
    assert PLACES[place](SECRETS[0]).run(None).hit
    rotated = PLACES[place](SECRETS[1]).run(None)
    said += [first, rotated, PLACES[place](SECRETS[1]).run(None, pin=tmp_path / "pin.json")]
    # The other places count only if they change what the search is given.
    assert not rotated.hit or place not in ("proposer", "changed", "partitioner", "closure")


def test_torchrec_with_a_salt_and_a_label(said, tmp_path, monkeypatch):
    for secret in SECRETS:
        monkeypatch.setenv("HF_TOKEN", secret)
        options = {"salt": {"login": secret}, "label": f"run of {secret}"}
        said.append(jobs.Job().run(None, **options))
        assert not said[-1].hit
        said.append(jobs.Job().run(None, **options, pin=tmp_path / "pin.json"))


class LoadPlanner(Holder, dcp.DefaultLoadPlanner):
    pass


def test_checkpoints(said, tmp_path):
    dcp.save({"weights": torch.ones(2)}, checkpoint_id=tmp_path / "checkpoint")
    for secret in SECRETS:
        state, planner = (
            {"weights": torch.zeros(2)},
            CachedLoadPlanner(LoadPlanner().holding(secret)),
        )
        dcp.load(state, storage_reader=CachedReader(tmp_path / "checkpoint"), planner=planner)
        assert state["weights"].all() and planner.last.key is not None, planner.last.reason
        said.append(planner.last)


def test_structures_fingerprints_and_comparisons(said, tmp_path):
    def module(secret):
        layer = torch.nn.Linear(2, 2)
        layer.hub_token = secret
        return layer

    a, b = ({"model": module(one), "args": {"api_key": one, "lr": 1}} for one in SECRETS)
    plankey.torch.fingerprint(a).save(tmp_path / "fingerprint.json")
    saved = plankey.torch.Fingerprint.load(tmp_path / "fingerprint.json")
    assert not saved.diff(plankey.torch.fingerprint(a))
    said += [saved.diff(plankey.torch.fingerprint(b)), plankey.torch.compare(a, b)]
    assert all("args.api_key" in str(report) for report in said)
    said += map(repr, said[:])
    for state in (a, b):
        inputs = plankey.torch.structure(state["model"])
        context = {"planner": {"name": "planner", "version": "1"}, "inputs": inputs}
        said.append(plankey.Cache().plan(context, lambda: {"value": 1}))
