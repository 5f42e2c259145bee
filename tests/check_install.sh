#!/usr/bin/env bash
# Installs the committed project as a user does, with no constraints file and no extras, and runs both methods outside
# the checkout. The wheel is built from the sdist, so a file that the sdist lacks fails here. Arguments go to `rawmed demo`.
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

git clone --quiet "$project" source
"${PYTHON:-python3}" -m venv builder
builder/bin/python -m pip install --quiet build
builder/bin/python -m build --sdist --outdir dist source >build.log
rm -rf source

"${PYTHON:-python3}" -m venv venv
venv/bin/python -m pip install --quiet dist/*.tar.gz
for method in direct latent; do
    venv/bin/rawmed demo --out "$method" -n 1000 --set method=$method "$@"
    test -s "$method/synthetic/labs.parquet"
    test -s "$method/report/index.html"
    grep -q '"kernels": "C++' "$method/synthetic/manifest.json"
    echo "The $method method ran from a plain install."
done
