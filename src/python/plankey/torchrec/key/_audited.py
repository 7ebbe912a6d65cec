"""The releases of TorchRec whose planner is known to read nothing but its arguments.

Any other gets fast hits too, but its code is read at each call, and its plans belong to one
version of Python. To add a release, read its planner, and then copy the line that this prints:

    python -c "from plankey.torchrec.key import AUDIT; print(AUDIT.record())"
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
        files="41526da0cb197307033ade881f856a3c",
        text="242f44b8b14f1a7a0e383892f670d7d4",
        data="541a75b43c0da40c2f0331dc31c19f40",
    ),
    Release(
        version="1.3.0",
        is_precise=False,
        source="073841cb03e2aa157e8f3b45c0dccf818aa542c4f0363d8532ec13449d468611",
        files="a4be92c09124a8124706e6660593c7ad",
        text="a5059a53485be7fc9554c9af19a31b59",
        data="a3dd2aa828fbc99332d9324f91c52a0b",
    ),
    Release(
        version="1.4.0",
        is_precise=False,
        source="a9d75def66886f728de5e0e6854e919fd73ecc9c05028931f9ff490e5fe915e8",
        files="bda8fb32cf055b5f86fb008cef7eead7",
        text="f630a75b51bfbc36684e4c6a4bda65b8",
        data="4e016a019e9c331e519a9b2ecaf6d9b0",
    ),
    Release(
        version="1.5.1",
        is_precise=False,
        source="471f97661e24a9c76f0b6e6446a540b250c9d47418c130b3ed0cf678d69b6303",
        files="a5f9d2e3ca9d046f47ed520f234712e8",
        text="4c57b7267b6f9fec72e4da80b9451b06",
        data="d8b5043604b9a28e9fd8ef7b4c3a9377",
    ),
    Release(
        version="1.6.1",
        is_precise=False,
        source="e0e2ca3b26e879483c72b77ef332925e6235b667548e038f825a40815aba4003",
        files="ddfb853b760d7b54cef24aaa04d26382",
        text="f0a3069db12c49f948f327d41a65d345",
        data="cd84b3749f16ad1651817d51a9d4923e",
    ),
    Release(
        version="1.7.0",
        is_precise=True,
        source="2140a3b0fc3e3e3a76514f9e1beada2e109f5f4ef55575b86f78da2dad59367b",
        files="b439d66019e3e5ce5eb73a0fc8efe082",
        text="39f6712cc20fe4b9c917dddc19269f94",
        data="264940baa1527005cc30b48d41ae815b",
    ),
    Release(
        version="1.8.0",
        is_precise=True,
        source="03f74f0b5945b813b172b9dbb2ef054146acabb2df5afaaa1ee21c9d3498007b",
        files="8471fbc6b92584a00d05e79f81048207",
        text="f628b922064466ce46f5a1b03cfec30e",
        data="47727d50017aeae9e21a374a5be67eb9",
    ),
    Release(
        version="1.9.2",
        is_precise=True,
        source="431232a9122ff2fd143aa65968233d9ac31d1478ba0569d8bdad3ba56880d161",
        files="cdada0179f7c0b456032f71f6048ca42",
        text="6c7fdc7f8d0041db84c41e775a08706e",
        data="fd3699ad9fb284f1f15e22948eb9967c",
    ),
)
