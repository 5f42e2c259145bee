#!/usr/bin/env bash
# install.sh cpu|cuda SOURCE PREFIX: rawmed in a virtual environment at PREFIX, on a Debian image with Python 3.15.
# The compiler stays, because Triton builds its launchers when a job first runs.
set -euo pipefail
flavour=$1 source=$2 prefix=$3

apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends g++
python3.15 -m venv "$prefix"
install() { "$prefix/bin/python" -m pip install --quiet --no-cache-dir --constraint "$source/constraints.txt" "$@"; }

case $flavour in
cpu)
    index=${TORCH_INDEX-https://download.pytorch.org/whl/cpu}
    install ${index:+--index-url "$index" --no-deps} torch
    ;;
cuda)
    # nvcc comes from the wheels of the CUDA toolkit version that torch requires.
    install torch "cuda-toolkit[nvcc,cccl,crt,nvvm,cudart]"
    toolkit=$(echo "$prefix"/lib/python3.15/site-packages/nvidia/cu1*/)
    export PATH=$toolkit/bin:$PATH LIBRARY_PATH=$toolkit/lib
    ;;
*) echo "The flavour must be cpu or cuda, got $flavour." >&2 && exit 2 ;;
esac
install "$source[huggingface]"

"$prefix/bin/python" -c 'import torch; from rawmed.kernels.in_use import kernels_for; print(kernels_for(torch.device("cpu")))'
[[ $flavour == cpu ]] || "$prefix/bin/python" -c 'import triton; from rawmed.kernels.gpu.constrained_draw import launcher; launcher()'
