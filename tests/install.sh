#!/usr/bin/env bash
# Install a built wheel, then the git URL of this clone, outside the checkout; run the demo with each.
# Only what is committed and what pyproject.toml declares is used. Run it with `make check-install`.
set -euo pipefail
clone=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"${PYTHON:-python3}" -m venv venv
git clone --quiet "$clone" source
venv/bin/pip wheel --quiet --no-deps ./source
mv source/sample_data/* source/requirements.txt .
rm -rf source

for package in ./*.whl "git+file://$clone"; do
    venv/bin/pip install --quiet --constraint requirements.txt "$package"
    venv/bin/dpcli run hypotension.csv --config dpcli.toml --quiet -o out
    test -s out/report.html
    echo "installed and ran: $package"
    rm -rf out
    venv/bin/pip uninstall --quiet --yes dpcli-rl
done
