#!/usr/bin/env bash
# Builds the virtual environment of the benchmarks.throughput baselines in DIR. Requires uv.
#
#     benchmarks/get_peers.sh DIR
#
# KenLM is built from source, which on Debian needs: cmake g++ zlib1g-dev libboost-program-options-dev
# libboost-system-dev libboost-thread-dev libboost-test-dev. To avoid downloading PyTorch's CUDA build,
# set PIP_EXTRA_INDEX_URL=https://download.pytorch.org/whl/cpu.
set -euo pipefail
environment_directory=${1:?usage: $0 DIR}

# Python 3.12 is the newest version that KenLM builds on.
uv venv --quiet --no-project --seed --allow-existing --python 3.12 "$environment_directory"
python="$environment_directory/bin/python"
"$python" -m pip install --quiet --no-compile \
    torch==2.14.0 torchvision==0.29.2 kraken==7.1.1 transformers==5.12.1 kenlm==0.3.0

# A CUDA build of torchvision cannot register its detection operators with a CPU build of PyTorch, and then
# fails to import. kraken and TrOCR use only its image transforms.
if ! "$python" -c "import torchvision" 2>/dev/null; then
    packages=$("$python" -c "import sysconfig; print(sysconfig.get_path('platlib'))")
    : >"$packages/torchvision/_meta_registrations.py"
fi

if [ ! -x "$environment_directory/bin/lmplz" ]; then
    source_directory=$(mktemp -d)
    trap 'rm -rf "$source_directory"' EXIT
    "$python" -m pip download --quiet --no-deps --no-binary kenlm --dest "$source_directory" kenlm==0.3.0
    tar -xzf "$source_directory"/kenlm-*.tar.gz -C "$source_directory" --strip-components 1
    cmake -S "$source_directory" -B "$source_directory/build" -DCMAKE_BUILD_TYPE=Release >/dev/null
    cmake --build "$source_directory/build" --target lmplz --parallel "$(nproc)" >/dev/null
    cp "$source_directory/build/bin/lmplz" "$environment_directory/bin/"
fi

# Downloading and byte-compiling happen here, so that no measurement includes them.
PYTHONDONTWRITEBYTECODE= "$python" - <<'PYTHON'
import kenlm, kraken.train
from transformers import TrOCRProcessor, VisionEncoderDecoderModel

for component in (TrOCRProcessor, VisionEncoderDecoderModel):
    component.from_pretrained("microsoft/trocr-base-handwritten")
PYTHON
echo "the baselines are ready in $environment_directory"
