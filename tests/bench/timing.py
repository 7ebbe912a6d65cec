"""Benchmarks report ratios, from timings taken in turns so that all sides meet the same noise."""

import statistics
import time


def medians(*sides, rounds=15, batch=1, clock=time.perf_counter):
    """The median seconds for one call of each function, over `rounds` batches of `batch` calls."""
    times = [[] for _ in sides]
    for _ in range(rounds):
        for side, taken in zip(sides, times, strict=True):
            start = clock()
            for _ in range(batch):
                side()
            taken.append((clock() - start) / batch)
    return [statistics.median(taken) for taken in times]


def _report(what, a, b, bound, target, met):
    verdict = f"target {bound} {target:g}x: {'met' if met else 'MISSED'}"
    print(f"{what}: {a * 1e3:.4g} ms / {b * 1e3:.4g} ms = {a / b:.2f}x ({verdict})", flush=True)


def at_least(what, a, b, target):
    """Prints a line with both times, a / b, and whether that meets the target."""
    _report(what, a, b, "at least", target, a / b >= target)


def at_most(what, a, b, target):
    _report(what, a, b, "at most", target, a / b <= target)
