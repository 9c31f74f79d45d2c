import inspect
import pydoc
import re
import subprocess
import sys

import pytest

import ringway
import ringway.asyncio
import ringway.sync

BRIDGES = pytest.mark.parametrize("bridge", [ringway.asyncio, ringway.sync])
PLAIN_PROTOCOLS = {
    "__aenter__": "__enter__",
    "__aexit__": "__exit__",
    "__aiter__": "__iter__",
    "__anext__": "__next__",
}


def public(kind):
    return {name: each for name, each in inspect.getmembers(kind) if not name.startswith("_")}


def parameters(function):
    return [
        (each.name, each.kind, each.default, each.annotation)
        for each in inspect.signature(function).parameters.values()
    ]


def mirrored(bridge):
    pairs = ((getattr(ringway, name), getattr(bridge, name)) for name in ringway.__all__)
    return [(original, mirror) for original, mirror in pairs if original is not mirror]


@BRIDGES
def test_every_name_is_there_and_only_what_cannot_wait_is_shared(bridge):
    assert bridge.__all__ == ringway.__all__
    for name in ringway.__all__:
        if (shared := getattr(bridge, name)) is getattr(ringway, name):
            members = [shared, *getattr(shared, "__dict__", {}).values()]
            assert not any(map(inspect.iscoroutinefunction, members)), name
    assert bridge.Denied is ringway.Denied


@BRIDGES
def test_every_method_is_there_with_the_same_parameters(bridge):
    assert parameters(bridge.open_peer) == parameters(ringway.open_peer)
    for original, mirror in mirrored(bridge):
        for name, member in public(original).items():
            twin = getattr(mirror, name)
            if inspect.isfunction(member):
                found = parameters(twin)
                if bridge is ringway.sync and name.startswith("receive"):
                    assert found.pop()[0] == "timeout"
                expected = parameters(member)
                if bridge is ringway.sync and name == "update":  # whose function is never async
                    found[2], expected[2] = found[2][:3], expected[2][:3]
                assert found == expected, (mirror, name)
                waits = bridge is ringway.asyncio and inspect.iscoroutinefunction(member)
                assert inspect.iscoroutinefunction(twin) == waits, (mirror, name)
        for name, plain in PLAIN_PROTOCOLS.items():
            if hasattr(original, name):
                assert hasattr(mirror, plain if bridge is ringway.sync else name), (mirror, name)


@BRIDGES
def test_a_method_that_makes_a_mirrored_object_makes_the_mirror(bridge):
    mirrors = dict(mirrored(bridge))
    for original, mirror in mirrors.items():
        for name, member in public(original).items():
            if inspect.isfunction(member):
                made = inspect.signature(member).return_annotation
                if made in mirrors and not name.startswith("receive"):
                    twin = inspect.signature(getattr(mirror, name))
                    assert twin.return_annotation is mirrors[made], (mirror, name)


def test_help_shows_signatures_and_text_in_the_modules_own_words():
    page = pydoc.plain(pydoc.render_doc(ringway.sync.Peer))
    unwrapped = re.sub(r"\n \| +", " ", page).replace("( ", "(")  # Python 3.13 wraps signatures
    assert "subscribe(self, pattern: str, where: str | None = None, *, retained" in unwrapped
    assert "Use with `with`: events on matching subjects" in page
    assert "async" not in page


def test_importing_ringway_loads_no_bridge():
    code = "import sys, ringway; sys.exit('ringway.bridge' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
