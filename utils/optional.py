"""Importing packages that not every installation has."""

import importlib
import os
import sys
from typing import Any

from weedling.utils.errors import UserError


def require(module: str, purpose: str, package: str | None = None) -> Any:
    """Import a module, or say what to install. The run-times that report their use to their makers are told not to."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    if module == "openvino":
        sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(f"{purpose} needs {module} ({error}). Install it: pip install {package or module}") from None
