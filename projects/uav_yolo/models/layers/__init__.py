"""The modules that backbones and necks are built from. `graph.py` specifies the arguments of each kind.

Every file in this directory is imported, so a new file registers its modules without being listed anywhere.
"""

import importlib
import pkgutil

for _module_info in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module_info.name}")
