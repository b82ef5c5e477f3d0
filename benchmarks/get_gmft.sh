#!/usr/bin/env bash
# Builds the virtual environment of gmft, the benchmarks.pdf_documents baseline, in DIR. Requires uv.
#
#     benchmarks/get_gmft.sh DIR
set -euo pipefail
environment_directory=${1:?usage: $0 DIR}

uv venv --quiet --no-project --allow-existing --python 3.12 "$environment_directory"
uv pip install --quiet --python "$environment_directory/bin/python" \
    gmft==0.4.4 timm torch==2.14.0 torchvision==0.29.2 transformers==5.12.1
echo "gmft is ready in $environment_directory; its first run downloads the models"
