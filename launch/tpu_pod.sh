#!/usr/bin/env bash
# Trains on every host of a Cloud TPU pod. CHECKOUT and the data have the same paths on all hosts.
#
#     launch/tpu_pod.sh NAME ZONE CHECKOUT --config=configs/iam_kmeans.py --workdir=gs://BUCKET/RUN
#
# The batch size follows the number of chips. The same command resumes after a preemption.
set -euo pipefail
usage="usage: $0 NAME ZONE CHECKOUT --config=FILE [OPTION]..."
name=${1:?$usage} zone=${2:?$usage} checkout=${3:?$usage}
shift 3

gcloud compute tpus tpu-vm ssh "$name" --zone="$zone" --worker=all --command="
    set -e
    cd $(printf %q "$checkout")
    python3 -m pip install --quiet --user uv
    python3 -m uv venv --quiet --allow-existing ~/ngi-jax-env
    python3 -m uv pip install --quiet --python ~/ngi-jax-env --editable '.[train]' 'jax[tpu]' gcsfs
    ~/ngi-jax-env/bin/python launch/train.py --pod $(printf '%q ' "$@")"
