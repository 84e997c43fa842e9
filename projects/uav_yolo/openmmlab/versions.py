"""One clear message for an OpenMMLab install whose packages are incompatible."""

from importlib import metadata

from packaging.specifiers import SpecifierSet

from uav_yolo.core.errors import UserError

# Distribution names that provide a package, and the releases of it that work with the others.
SUPPORTED_VERSIONS = {
    ("mmengine",): ">=0.10.7,<0.11",
    ("mmcv", "mmcv-lite"): ">=2.0.1,<2.1",
    ("mmdet",): ">=3.3,<3.4",
    ("mmyolo",): ">=0.6,<0.7",
}
INSTALL_COMMAND = (
    "pip uninstall mmcv mmcv-lite && pip install mmengine==0.10.7 mmcv-lite==2.0.1 mmdet==3.3.0 mmyolo==0.6.0"
)


def check_versions() -> None:
    problems = []
    for names, specifier in SUPPORTED_VERSIONS.items():
        installed_versions = {name: release.version for name in names for release in metadata.distributions(name=name)}
        if not installed_versions:
            problems.append(f"{names[-1]} is not installed ({specifier} is required)")
        problems += [
            f"{name} {version} is installed ({specifier} is required)"
            for name, version in installed_versions.items()
            if version not in SpecifierSet(specifier)
        ]
    if problems:
        raise UserError(f"{'; '.join(problems)}. To fix this, run: {INSTALL_COMMAND}")
