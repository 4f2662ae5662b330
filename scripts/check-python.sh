#!/bin/sh
# Says what is missing before the virtual environment is made with the Python given as $1.
set -eu

need() {
    echo "tierlog needs $1" >&2
    exit 1
}

"$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null ||
    need "Python 3.11 or later, and $1 is not that. Name another with: make PYTHON=python3.12"
"$1" -c 'import ensurepip' 2>/dev/null ||
    need "Python's venv module. On Debian: apt-get install python3-venv"
"$1" -c 'import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")' 2>/dev/null ||
    need "Python's headers. On Debian: apt-get install python3-dev"
command -v "${CC:-cc}" >/dev/null ||
    need "a C compiler. On Debian: apt-get install gcc. On macOS: xcode-select --install"
