"""docs/reference/api.md has every public name, member and parameter, as the code has them."""

import dis
import inspect
import re

import pytest

import ringway
import ringway.testing
from tests.docs.service_pages import service_sections
from tests.manual import page

MODULES = [ringway, ringway.testing]
PUBLIC = {name: getattr(module, name) for module in MODULES for name in module.__all__}


def described(module):
    """The module's functions, and the members of each class, as the page spells them.

    A class has a section with a table of two columns, or a row in a table of three.
    """
    opening, *sections = page("api.md", module.__name__).split("\n### ")
    if module is ringway:
        sections += [each for text in service_sections("API") for each in text.split("\n### ")]
    classes = {}
    for section in sections:
        for cells in rows(section):
            if len(cells) == 3:
                classes[cells[0].strip("` ")] = members_in(cells[1], cells[-1])
            else:
                title = section.split("\n")[0]
                classes.setdefault(title, {}).update(members_in(*cells))
    return {cells[0].strip("` ") for cells in rows(opening)}, classes


def rows(text):
    return [line.split("|")[1:-1] for line in text.splitlines() if line.startswith("| `")]


def members_in(cell, meaning):
    """By name. An internal one is only named, and has no spelling to compare."""
    spans = re.findall(r"`(.*?)`", cell)
    members = {re.match(r"(?:await )?(\w+)", each)[1]: each for each in spans}
    if meaning.strip() == "Internal":
        return dict.fromkeys(members)
    return members | ({spans[-1]: None} if "last member is internal" in meaning else {})


def spelling(name, value):
    if not inspect.isroutine(value):
        return name
    parameters = [
        each.replace(annotation=each.empty, default=plain(each.default))
        for each in inspect.signature(value).parameters.values()
        if each.name != "self"
    ]
    signature = str(inspect.Signature(parameters)).replace("'", '"').replace("Ellipsis", "...")
    return "await " * inspect.iscoroutinefunction(value) + name + signature


class _Spelt(str):
    __repr__ = str.__str__


def plain(default):
    """A literal or a built-in class as it is written, and anything else as `...`."""
    if inspect.isclass(default) and default.__module__ == "builtins":
        return _Spelt(default.__name__)
    is_literal = isinstance(default, str | bytes | int | float | tuple | None)
    return default if is_literal or default is inspect.Parameter.empty else ...


def listed_bases(cls):
    return [
        base for base in cls.__bases__ if base in PUBLIC.values() or issubclass(base, BaseException)
    ]


def title_of(cls):
    bases = ", ".join(base.__name__ for base in listed_bases(cls))
    return f"{cls.__name__}({bases})" if bases else cls.__name__


def members_of(cls):
    """Its own, and those from bases that the page does not describe."""
    names = set()
    for each in cls.__mro__:
        if each in listed_bases(cls) or not each.__module__.startswith("ringway"):
            break
        names |= {*vars(each), *inspect.get_annotations(each)}
        if inspect.isfunction(initialise := vars(each).get("__init__")):
            names |= assigned_by(initialise)
    return {name for name in names if not name.startswith("_")}


def assigned_by(function):
    return {each.argval for each in dis.get_instructions(function) if each.opname == "STORE_ATTR"}


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_the_page_has_exactly_the_public_api(module):
    functions, classes = described(module)
    values = [PUBLIC[name] for name in module.__all__]
    assert functions == {spelling(f.__name__, f) for f in values if not inspect.isclass(f)}
    assert set(classes) == {title_of(cls) for cls in filter(inspect.isclass, values)}
    for cls in filter(inspect.isclass, values):
        members = classes[title_of(cls)]
        assert set(members) == members_of(cls), cls
        for name, written in members.items():
            assert written in (None, spelling(name, getattr(cls, name, None))), cls
