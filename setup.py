"""Maps `configs/` into the package, so that a wheel carries it. All else is in pyproject.toml."""

from setuptools import find_namespace_packages, setup

SKIPPED = ["*__pycache__*", "*.egg-info*"]
config_packages = [f"uav_yolo.configs.{name}" for name in find_namespace_packages("configs", exclude=SKIPPED)]

setup(
    packages=[*find_namespace_packages("projects", exclude=SKIPPED), "uav_yolo.configs", *config_packages],
    package_dir={"": "projects", "uav_yolo.configs": "configs"},
    package_data={"": ["py.typed", "*.csv", "*.html", "*.css", "*.js", "*.safetensors", "*.md"]},
)
