"""Which lines of Ringway some inputs run: a figure that means more than libFuzzer's edges."""

import inspect
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from fuzz import Target


def reach(target: Target, inputs: Iterable[bytes]) -> dict[str, tuple[set[int], set[int]]]:
    """For each module that is entered: the lines of its functions that ran, and all of them."""
    modules = {
        module.__file__: name
        for name, module in sys.modules.items()
        if name.partition(".")[0] in ("ringway", "ringway_overlay") and module.__file__
    }
    ran: dict[str, set[int]] = defaultdict(set)

    def trace(frame: FrameType, event: str, _: object) -> Any:
        if frame.f_code.co_filename not in modules:
            return None
        ran[frame.f_code.co_filename].add(frame.f_lineno)
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        for data in inputs:
            target.run(data)
    finally:
        sys.settrace(before)
    lines = {file: set(_lines(compile(Path(file).read_bytes(), file, "exec"))) for file in ran}
    return {modules[file]: (ran[file] & lines[file], lines[file]) for file in sorted(ran)}


def _lines(code: CodeType) -> Iterator[int]:
    if code.co_name == "__annotate__":  # from Python 3.14, annotations are code that need not run
        return
    if code.co_flags & inspect.CO_OPTIMIZED:  # a function, and not a module or a class
        yield from (line for *_, line in code.co_lines() if line and line > code.co_firstlineno)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _lines(constant)
