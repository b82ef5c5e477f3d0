#!/usr/bin/env bash
# Builds the virtual environment of SLANet-plus, the benchmarks.tables baseline, in DIR. Requires uv.
#
#     benchmarks/get_table_peers.sh DIR
set -euo pipefail
environment_directory=${1:?usage: $0 DIR}

# Python 3.12 is the newest version that this rapid-table release supports.
uv venv --quiet --no-project --seed --allow-existing --python 3.12 "$environment_directory"
python="$environment_directory/bin/python"
# This release bundles the weights; later ones download them. Its opencv-python dependency needs GUI
# libraries, so the dependencies are installed explicitly.
"$python" -m pip install --quiet --no-deps rapid-table==0.3.0
"$python" -m pip install --quiet --no-warn-conflicts numpy onnxruntime opencv-python-headless pillow
"$python" -c "import rapid_table; rapid_table.RapidTable()"
echo "SLANet-plus is ready in $environment_directory"
