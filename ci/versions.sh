#!/usr/bin/env bash
# Runs the tests on the oldest or the newest dependencies. Needs uv. Usage: ci/versions.sh oldest|newest PYTHON
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
resolution=$([ "$1" = oldest ] && echo lowest-direct || echo highest)

uv venv --quiet --python "$2" "$scratch"
uv pip install --quiet --compile-bytecode --python "$scratch" --resolution "$resolution" -e ".[test]"
uv pip list --python "$scratch" | grep -E '^(numba|numpy|scipy|polars|pandas|pyarrow|scikit-learn|dask|matplotlib) '
"$scratch/bin/pytest" -q -n auto --tb=short
