"""Importing this module imports every pass, and so registers it."""

import pkgutil
from importlib import import_module

from passlens.engine import passes

for _found in pkgutil.walk_packages(passes.__path__, f"{passes.__name__}."):
    import_module(_found.name)
