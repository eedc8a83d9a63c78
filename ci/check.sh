#!/usr/bin/env bash
# Everything that gates a change: ruff, the layers, mypy, the tests and the packaging, in new virtual environments.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"${PYTHON:-python3}" -m venv "$scratch/venv"
source "$scratch/venv/bin/activate"
pip install --quiet -e ".[test,lint]"
# The CPU tensor tests need PyTorch. Take it only where a CPU build is at hand, as the GPU one is gigabytes.
pip install --quiet --no-index --no-deps "torch==2.13.0+cpu" 2>/dev/null &&
    pip install --quiet "torch==2.13.0+cpu" || echo "No CPU build of PyTorch here, so the tensor tests will skip."

ruff check .
ruff format --check .
lint-imports --no-cache
mypy
bash ci/package.sh
pytest -n auto
