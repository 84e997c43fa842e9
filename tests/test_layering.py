"""The package's structure: the direction of imports, light entry points, and where model types are tested."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import uav_yolo

PACKAGE_DIRECTORY = Path(uav_yolo.__file__).parent
# A module may import its own layer and the earlier ones.
LAYERS = [
    "core",
    "device",
    "openmmlab",
    "datasets",
    "models",
    "weights",
    "inference",
    "evaluation",
    "training",
    "reports",
    "experiments",
    "cli",
    "__main__",
]
FRAMEWORKS = {"torch", "torchvision", "mmengine", "mmcv", "mmdet", "mmyolo"}


def get_module_name(path):
    parts = path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


SYNTAX_TREES = {get_module_name(path): ast.parse(path.read_bytes()) for path in PACKAGE_DIRECTORY.rglob("*.py")}


def find_imported_modules(module_name):
    """Includes the imports inside functions and under `TYPE_CHECKING`."""
    imported = set()
    for node in ast.walk(SYNTAX_TREES[module_name]):
        if isinstance(node, ast.Import):
            imported.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module_name} has a relative import"
            qualified_names = (f"{node.module}.{alias.name}" for alias in node.names)
            imported.update(name if name in SYNTAX_TREES else node.module for name in qualified_names)
    return imported


def list_loaded_modules(script):
    command = [sys.executable, "-c", f"{script}\nimport sys; print(*sys.modules)"]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())


def get_layer(module_name):
    return module_name.split(".")[1]


def find_tested_class_names(tree):
    """The names in `isinstance`, `issubclass`, `type(...) is` and class patterns, with their line numbers."""
    for node in ast.walk(tree):
        match node:
            case (
                ast.Call(func=ast.Name(id="isinstance" | "issubclass"), args=[_, classes])
                | ast.Compare(left=ast.Call(func=ast.Name(id="type")), comparators=[classes])
                | ast.MatchClass(cls=classes)
            ):
                for child in ast.walk(classes):
                    if isinstance(child, ast.Name | ast.Attribute):
                        yield ast.unparse(child).rpartition(".")[2], node.lineno


def list_model_class_names():
    """Every detector, head and data preprocessor of MMDetection, MMYOLO and this package."""
    import uav_yolo.models  # noqa: F401

    # isort: split
    from mmdet.models import BaseDetector, BaseRoIHead
    from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
    from mmengine.model import BaseDataPreprocessor

    classes = [BaseDetector, BaseDenseHead, BaseRoIHead, BaseDataPreprocessor]
    for model_class in classes:
        classes += model_class.__subclasses__()
    return {model_class.__name__ for model_class in classes}


@pytest.mark.parametrize("layer", sorted({get_layer(name) for name in SYNTAX_TREES if "." in name}))
def test_layer_imports_only_earlier_layers(layer):
    allowed_layers = LAYERS[: LAYERS.index(layer) + 1]
    violations = [
        f"{module_name} imports {imported}"
        for module_name in SYNTAX_TREES
        if f"{module_name}.".startswith(f"uav_yolo.{layer}.")
        for imported in find_imported_modules(module_name)
        if imported.startswith("uav_yolo.") and get_layer(imported) not in allowed_layers
    ]
    assert violations == []


def test_no_import_cycle():
    graph = {name: find_imported_modules(name) & SYNTAX_TREES.keys() for name in SYNTAX_TREES}
    # The root package resolves its public API lazily, and its only eager attribute is `__version__`.
    del graph["uav_yolo"]
    sorted_modules = list(graphlib.TopologicalSorter(graph).static_order())
    assert sorted_modules.index("uav_yolo.core.errors") < sorted_modules.index("uav_yolo.cli.entry")


def test_no_module_imports_ultralytics():
    imported = set().union(*map(find_imported_modules, SYNTAX_TREES))
    assert "ultralytics" not in {name.partition(".")[0] for name in imported}


def test_core_imports_no_framework():
    core_modules = [name for name in SYNTAX_TREES if name.startswith("uav_yolo.core.")]
    for module_name in core_modules:
        assert not FRAMEWORKS & {name.partition(".")[0] for name in find_imported_modules(module_name)}, module_name
    assert not FRAMEWORKS & list_loaded_modules(f"import {', '.join(core_modules)}")


def test_help_imports_no_framework():
    loaded_modules = list_loaded_modules("from uav_yolo.cli.entry import build_parser; build_parser().format_help()")
    assert "uav_yolo.cli.commands.train" in loaded_modules
    assert not FRAMEWORKS & loaded_modules


def test_only_the_adapters_test_the_type_of_a_model():
    model_class_names = list_model_class_names()
    type_tests = [
        (module_name, line_number, class_name)
        for module_name, tree in SYNTAX_TREES.items()
        for class_name, line_number in find_tested_class_names(tree)
        if class_name in model_class_names
    ]
    assert {module_name for module_name, _, _ in type_tests} == {"uav_yolo.models.adapters"}, type_tests
