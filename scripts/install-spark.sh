#!/bin/sh
# Installs an older Spark into .tools/spark/VERSION, with the jars that its tests need. It borrows
# every other Python package from .venv.
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
version=$1
target=$root/.tools/spark/$version
[ -e "$target/installed" ] && exit 0

case $version in
3.5) release=3.5.7 jars=org.apache.iceberg:iceberg-spark-runtime-3.5_2.12:1.12.0 ;;
4.0) release=4.0.1 jars=org.apache.hadoop:hadoop-aws:3.4.1 ;;
4.1) release=4.1.1 jars=org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0 ;;
*) echo "No test uses Spark $version." >&2 && exit 1 ;;
esac

echo "Installing Spark $release (400 MB) into .tools/spark/$version"
rm -rf "$target"
"$root/.venv/bin/uv" pip install --quiet --python "$root/.venv/bin/python" --target "$target" \
    --config-settings-package pyspark:--build-option=--compression=stored "pyspark==$release"
for jar in $jars; do
    mvn --batch-mode --quiet org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy \
        "-Dartifact=$jar" "-DoutputDirectory=$target/pyspark/jars"
done
touch "$target/installed"
