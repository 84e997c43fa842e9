"""Running code around the import of another package's module, without importing it."""

import importlib.machinery
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType


@dataclass(frozen=True)
class _ImportHook:
    module_name: str
    before: Callable[[], object]
    after: Callable[[], object]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == self.module_name else None
        if spec is None or spec.loader is None:
            return None
        execute_module = spec.loader.exec_module

        def execute_with_callbacks(module: ModuleType) -> None:
            self.before()
            execute_module(module)
            self.after()

        spec.loader.exec_module = execute_with_callbacks  # type: ignore[method-assign]
        return spec


def register_import_hook(module_name: str, before: Callable[[], object], after: Callable[[], object]) -> None:
    """Call `before` and `after` when `module_name` is imported, or now if it has been."""
    if module_name in sys.modules:
        before()
        after()
    else:
        sys.meta_path.insert(0, _ImportHook(module_name, before, after))
