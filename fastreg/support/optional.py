"""Optional packages, imported on use."""

import importlib
import sys
from typing import Any


def require(module: str, purpose: str, install: str | None = None) -> Any:
    """Import `module`, or say what to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        packages = install or module.partition(".")[0]
        raise ImportError(f"{purpose} needs an optional package. Run: pip install {packages}") from error


def is_instance(value: object, module: str, *classes: str) -> bool:
    """`isinstance` that never imports: a value cannot come from a module that is not loaded."""
    loaded = sys.modules.get(module)
    for name in classes if loaded is not None else ():
        if isinstance(value, getattr(loaded, name, ())):
            return True
    return False
