"""Compiles the record kernel. All else about the package is in pyproject.toml."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

DIRECTIVES = {
    "language_level": 3,
    "boundscheck": True,
    "wraparound": False,  # So a negative index is out of bounds too.
    "initializedcheck": False,
    "show_performance_hints": False,
}

KERNEL = [
    Extension(
        f"tierlog.records.kernel.{name}",
        [f"tierlog/records/kernel/{name}.py"],
        extra_compile_args=["-g0"],  # Debug information only slows the build.
    )
    for name in sorted(path.stem for path in Path("tierlog/records/kernel").glob("*.pxd"))
]

setup(
    ext_modules=cythonize(KERNEL, build_dir="build", compiler_directives=DIRECTIVES),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
