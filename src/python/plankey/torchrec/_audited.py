"""The releases of TorchRec whose planner is known to read nothing but its arguments.

Any other gets fast hits too, but its code is read at each call, and its plans belong to one
version of Python. To add a release, read its planner, and then copy the line that this prints:

    python -c "from plankey.torchrec._audit import AUDIT; print(AUDIT.record())"
"""

from typing import NamedTuple


class Release(NamedTuple):
    version: str
    """The latest that has this code."""

    is_precise: bool
    """Whether `_request.py` lists all that the enumerator reads of a model and its sharders."""

    source: str
    """What stands for the code in a context."""

    files: str
    """A digest of the files."""

    text: str
    """A digest of the files without their comments."""

    data: str
    """A digest of the defaults and class attributes that the files make."""


RELEASES: tuple[Release, ...] = (
    Release(
        version="1.2.0",
        is_precise=False,
        source="a6fba9cff007cc3d74f7cf152aade031633d267718909661bf83a39fc67d9f47",
        files="029dece20c1e9e90e77a3355cb232872",
        text="1d10937481736e9f61e25fe8090ae417",
        data="82f502c0662be983317a0ed0d0cc1c4b",
    ),
    Release(
        version="1.3.0",
        is_precise=False,
        source="073841cb03e2aa157e8f3b45c0dccf818aa542c4f0363d8532ec13449d468611",
        files="957324da2ede047b410ad02280a2bfd0",
        text="7fd6efc041698a64786dd31c6bf2ce30",
        data="5bf6676d6088ec05c7ea38e3ea3e9604",
    ),
    Release(
        version="1.4.0",
        is_precise=False,
        source="a9d75def66886f728de5e0e6854e919fd73ecc9c05028931f9ff490e5fe915e8",
        files="9650274d8385e6dc463e5813256e19ab",
        text="a279bc7f0dc2f1cf579c445ea587568f",
        data="37ed27047b1fae8e6e7fc5c87ed124e2",
    ),
    Release(
        version="1.5.1",
        is_precise=False,
        source="471f97661e24a9c76f0b6e6446a540b250c9d47418c130b3ed0cf678d69b6303",
        files="c3c7bf018e514782cda1e40883204a79",
        text="d86e3cc8ca59118c5f246bef0d5f0847",
        data="072adf69d525874838ad8ded58e8a21f",
    ),
    Release(
        version="1.6.1",
        is_precise=False,
        source="e0e2ca3b26e879483c72b77ef332925e6235b667548e038f825a40815aba4003",
        files="bd6e8678d28f8c83ec1721c6b0873598",
        text="d8ad102571fa5ece7d0f04774a314f6e",
        data="7c5a82088cf0e23c2145b605949c83bf",
    ),
    Release(
        version="1.7.0",
        is_precise=True,
        source="2140a3b0fc3e3e3a76514f9e1beada2e109f5f4ef55575b86f78da2dad59367b",
        files="e95b91a6a80600f9c862b54170f6e687",
        text="21bf436234f32331d7f3497db9c7e79c",
        data="a28547680e2c2aaf77499243aeff1f09",
    ),
    Release(
        version="1.8.0",
        is_precise=True,
        source="03f74f0b5945b813b172b9dbb2ef054146acabb2df5afaaa1ee21c9d3498007b",
        files="670c511118d54d967ca95795aaee0e28",
        text="64fdf64133ae58551a885e38e39a2b2c",
        data="0f319c8f2271db7fe5113f2e4797641d",
    ),
    Release(
        version="1.9.2",
        is_precise=True,
        source="431232a9122ff2fd143aa65968233d9ac31d1478ba0569d8bdad3ba56880d161",
        files="e60d32b65f836a82d6a8813cb2a6b06b",
        text="eaa2e1db0ce1fdeba375a4d5d7afa53c",
        data="88031fd8ac399103b9c2ca74c6d6b527",
    ),
)
