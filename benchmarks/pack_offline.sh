#!/usr/bin/env bash
# Writes DIR/packages.tar.xz: the packages that training and the GPU rows of benchmarks.throughput need on an
# offline x86-64 machine that has Python 3.12 with jax, flax, optax, orbax, torch and the usual scientific
# packages. DIR/README gives the command that puts them on the path there.
#
#     benchmarks/pack_offline.sh DIR [PYTHON_3_12]
#
# KenLM is built from source, so this machine needs Python 3.12, cmake and g++.
set -euo pipefail
output_directory=${1:?usage: $0 DIR [PYTHON_3_12]}

site=$(mktemp -d)
trap 'rm -rf "$site"' EXIT
uv pip install --quiet --target "$site" --python "${2:-3.12}" --no-deps --link-mode copy \
    array-record grain kenlm ml-collections platformdirs portpicker rapidfuzz tensorboardX

rm -rf "${site:?}/bin" "$site"/*.dist-info/sboms
find "$site" \( -name '*_test.py' -o -name '*.pyi' \) -delete
find "$site" -name '*.so' -exec strip --strip-unneeded {} +

mkdir -p "$output_directory"
tar --create --xz --file "$output_directory/packages.tar.xz" --directory "$site" .
cat >"$output_directory/README" <<'README'
mkdir -p /tmp/site && python3 -m tarfile --extract packages.tar.xz /tmp/site && export PYTHONPATH=/tmp/site
README
du -h "$output_directory/packages.tar.xz"
