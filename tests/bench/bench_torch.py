"""plankey.torch and `plankey fingerprint` against bare SHA-256 and `cat`."""

import hashlib
import os
import re
import subprocess
import tempfile
from pathlib import Path

import torch
from safetensors.torch import save_file
from timing import at_least, medians

from plankey.torch import compare, fingerprint, hash_model

COMMAND = Path(__file__).resolve().parents[2] / ".build/dev/plankey"


def module_of(tensors):
    module = torch.nn.Module()
    for i, tensor in enumerate(tensors):
        module.register_buffer(f"w{i}", tensor)
    return module


def extra_mib(run):
    """How far the resident memory rises while `run` runs."""

    def kib(field):
        return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = kib("VmRSS")
    run()
    return (kib("VmHWM") - before) / 1024


def usual_recipe(module):
    state = hashlib.sha256()
    for name, tensor in module.named_buffers():
        state.update(name.encode())
        state.update(tensor.numpy().tobytes())


def published_folder(whole):
    """1 GiB in four files, with tensors of 8 MiB and 32 KiB, from the page cache."""
    with tempfile.TemporaryDirectory() as directory:
        files = [Path(directory, f"model-{i:05}-of-00004.safetensors") for i in range(1, 5)]
        for file in files:
            parts = [*whole[:-64].split(256), *whole[-64:].split(1)]
            save_file({f"{file.stem}.{i}": part.clone() for i, part in enumerate(parts)}, file)
        os.sync()

        def running(*command):
            return lambda: subprocess.run(command, stdout=subprocess.DEVNULL, check=True)

        times = medians(running("cat", *files), running(COMMAND, "fingerprint", directory))
        at_least("cat / the command, on a folder of 1 GiB", *times, 0.8)


def main():
    torch.set_num_threads(1)
    whole = torch.randn(8192, 8192)
    model, transposed = module_of(whole.chunk(4)), module_of([whole.t()])
    small, copy = module_of(whole.chunk(1024)), module_of(whole.clone().chunk(4))
    conjugate = module_of([whole.view(torch.complex64).conj()])
    wide = "vpclmulqdq" in Path("/proc/cpuinfo").read_text()
    published_folder(whole)

    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.safetensors")
        save_file({"w": whole}, path)
        cases = [
            ("hash_model", lambda: hash_model(model), 0.95),
            ("hash_model, 1,024 tensors", lambda: hash_model(small), None),
            ("hash_model, transposed", lambda: hash_model(transposed), None),
            ("hash_model, xxh3_128", lambda: hash_model(model, "xxh3_128"), None),
            ("the usual recipe", lambda: usual_recipe(model), None),
            ("fingerprint", lambda: fingerprint(model), 8 if wide else 3),
            ("fingerprint, 1,024 tensors", lambda: fingerprint(small), None),
            ("fingerprint, transposed", lambda: fingerprint(transposed), None),
            ("fingerprint, copied in chunks", lambda: fingerprint(conjugate), None),
            ("compare, equal", lambda: compare(model, copy), None),
            ("the command", lambda: subprocess.check_output([COMMAND, "fingerprint", path]), None),
        ]
        peaks = {what: extra_mib(run) for what, run, _ in cases}
        for what, run, target in cases:
            rounds = 9 if target else 3
            bare, ours = medians(lambda: hashlib.sha256(whole.numpy()), run, rounds=rounds)
            if target:
                at_least(f"SHA-256 / {what}", bare, ours, target)
            else:
                times = f"{bare * 1e3:.4g} ms / {ours * 1e3:.4g} ms"
                print(f"SHA-256 / {what}: {times} = {bare / ours:.2f}x", flush=True)

    recipe = peaks.pop("the usual recipe")
    worst = max(peaks, key=peaks.get)
    verdict = "met" if peaks[worst] < 16 else "MISSED"
    print(f"Most extra memory: {peaks[worst]:.1f} MiB, in {worst} (target under 16: {verdict})")
    print(f"Extra memory of the usual recipe: {recipe:.1f} MiB")


if __name__ == "__main__":
    main()
