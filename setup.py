"""Compiles the record kernel. All else about the package is in pyproject.toml."""

from Cython.Build import cythonize
from setuptools import setup

DIRECTIVES = {
    "language_level": 3,
    "boundscheck": True,
    "wraparound": False,  # So a negative index is out of bounds too.
    "initializedcheck": False,
    "show_performance_hints": False,
}

setup(
    ext_modules=cythonize(
        ["tierlog/records/kernel/decode.py", "tierlog/records/kernel/encode.py"],
        build_dir="build",
        compiler_directives=DIRECTIVES,
    )
)
