"""What a user can say about a file of events."""

import json
import re
from dataclasses import dataclass, field
from typing import Literal

Format = Literal["jsonl", "json", "csv", "tsv"]

_STEP = re.compile(r'(?:^|\.)(?:"([^"]*)"|([^.\[\]"]+))|\.?\[([0-9]+)\]')


@dataclass(frozen=True)
class JsonPath:
    """The names and indexes that lead into a document, as in `data.pages[0].items`."""

    steps: tuple[str | int, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "JsonPath":
        if text != "." and (not text or _STEP.sub("", text)):
            raise ValueError(f"{text!r} is not a path like data.items or pages[0].rows")
        return cls(
            tuple(int(i) if i else name or quoted for quoted, name, i in _STEP.findall(text))
        )

    def __truediv__(self, step: str | int) -> "JsonPath":
        return JsonPath((*self.steps, step))

    def __str__(self) -> str:
        def written(step: str | int) -> str:
            if isinstance(step, int):
                return f"[{step}]"
            return f".{step}" if re.fullmatch(r"[\w-]+", step) else f".{json.dumps(step)}"

        return "".join(map(written, self.steps)).removeprefix(".") or "."


@dataclass(frozen=True)
class Layout:
    """What the user says about a table."""

    delimiter: str | None = None
    header: int | None = None  # its line
    decimal: str | None = None
    text: tuple[str, ...] = ()  # columns


@dataclass(frozen=True)
class Options:
    """What the user says about a file. The rest is found from its name and its content."""

    format: Format | None = None
    encoding: str = "utf-8"
    at: JsonPath | None = None
    layout: Layout = field(default_factory=Layout)
