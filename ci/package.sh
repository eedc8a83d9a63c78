#!/usr/bin/env bash
# A wheel and a git install must each run the demo away from the checkout, with no extras.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"${PYTHON:-python3}" -m venv bare
bare/bin/pip wheel --quiet --no-deps --wheel-dir dist "$root"
for package in dist/*.whl "git+file://$root"; do
    bare/bin/pip install --quiet "$package"
    bare/bin/fastreg demo
    bare/bin/python "$root/ci/bare_install.py"
    bare/bin/pip uninstall --quiet --yes fastreg
done
