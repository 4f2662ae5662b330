"""Runs Kafka's Java tools, and the programs in java/."""

import functools
import os
import subprocess
import tempfile
from pathlib import Path

from tests.harness.jars import classpath
from tests.harness.processes import program

QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m"]


@functools.cache
def _compiled():
    folder = tempfile.TemporaryDirectory(prefix="tierlog-java-")
    sources = sorted((Path(__file__).parent / "java").glob("*.java"))
    options = [*(f"-J{flag}" for flag in QUICK_START), "-proc:none", "-d", folder.name]
    subprocess.run([program("javac"), *options, "-cp", classpath("kafka"), *sources], check=True)
    return folder


def java(main, *args):
    own = [] if "." in main else [_compiled().name]
    path = os.pathsep.join([*own, classpath("kafka")])
    return [program("java"), *QUICK_START, "-cp", path, main, *map(str, args)]


def run(command, input=""):
    done = subprocess.run(command, input=input, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_java(main, *args, input=""):
    return run(java(main, *args), input)
