"""Optional dependencies."""

import importlib
from typing import Any

from ringway import BadInput


def require(module: str, *, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise BadInput(
            f"this needs {module.partition('.')[0]}: "
            f"in a clone of Ringway, run `pip install '.[{extra}]'`"
        ) from None
