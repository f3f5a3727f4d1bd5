"""Puts the torchwick command into the Python package. pyproject.toml has all else.

It is built with Go. Where there is no Go, the package is the SDK alone. `make dist` sets two variables:
TORCHWICK_BINARY is a command that is built already, or "none", and TORCHWICK_PLATFORM says what it is for.
"""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path

from setuptools import Command, setup
from setuptools.command.bdist_wheel import bdist_wheel

TAGS = {
    "linux-amd64": "manylinux2014_x86_64",
    "linux-arm64": "manylinux2014_aarch64",
    "darwin-amd64": "macosx_12_0_x86_64",
    "darwin-arm64": "macosx_12_0_arm64",
}
binary = os.environ.get("TORCHWICK_BINARY") or ("" if shutil.which("go") and Path("cmd").is_dir() else "none")


class BuildCommand(Command):
    """Stands in for build_scripts, which takes every script for text."""

    def initialize_options(self) -> None:
        self.build_dir = ""

    def finalize_options(self) -> None:
        self.build_dir = self.get_finalized_command("build").build_scripts

    def get_source_files(self) -> list[str]:
        return []

    def run(self) -> None:
        target = Path(self.build_dir, "torchwick").absolute()
        target.parent.mkdir(parents=True, exist_ok=True)
        if binary:
            shutil.copy(binary, target)
            return
        flags = f"-ldflags=-s -X main.version={self.distribution.get_version()}"
        argv = ["go", "build", "-trimpath", flags, "-o", str(target), "./cmd/torchwick"]
        subprocess.run(argv, check=True, env={**os.environ, "CGO_ENABLED": "0"})


class PlatformWheel(bdist_wheel):
    """The command needs one platform, and no particular Python."""

    def finalize_options(self) -> None:
        super().finalize_options()
        self.plat_name = TAGS.get(os.environ.get("TORCHWICK_PLATFORM", ""), self.plat_name)
        self.plat_name_supplied = True


if binary == "none":
    setup()
else:
    setup(scripts=["torchwick"], cmdclass={"build_scripts": BuildCommand, "bdist_wheel": PlatformWheel})
