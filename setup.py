"""Installs the repository root as the package `pointseg`; the metadata is in pyproject.toml."""

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py

PACKAGES = ["evaluation*", "training*", "inference*", "products*", "models*", "data_prep*", "utils*"]
ROOT_MODULES = {"__init__", "__main__", "train", "evaluate", "predict", "export", "demo", "derive", "presets"}


class BuildPackageOnly(build_py):
    """Keeps this file, and any script a user left beside it, out of the wheel."""

    def find_package_modules(self, package: str, package_dir: str) -> list[tuple[str, str, str]]:
        modules = super().find_package_modules(package, package_dir)
        return [module for module in modules if package != "pointseg" or module[1] in ROOT_MODULES]


setup(
    package_dir={"pointseg": "."},
    packages=["pointseg", *(f"pointseg.{name}" for name in find_packages(include=PACKAGES))],
    package_data={
        "pointseg": ["py.typed"],
        "pointseg.models": ["shipped/*"],
        "pointseg.utils.reporting": ["assets/*"],
    },
    cmdclass={"build_py": BuildPackageOnly},
)
