"""Makes `import weedling` work beside the scripts of a clone, whatever its folder is called. Not shipped."""

import importlib.util
import sys
from pathlib import Path

_root = Path(__file__).resolve().parent.parent
_spec = importlib.util.spec_from_file_location(__name__, _root / "__init__.py", submodule_search_locations=[str(_root)])
assert _spec and _spec.loader
sys.modules[__name__] = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(sys.modules[__name__])
