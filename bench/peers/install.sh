#!/usr/bin/env bash
# The peers that the benchmarks measure against, in an environment of their own. None is a dependency of rawmed.
set -euo pipefail
cd "$(dirname "$0")/.."

# sdv and mostlyai-engine do not support Python 3.15.
"${PEER_PYTHON:-python3.11}" -m venv .peers
install() { .peers/bin/python -m pip install --quiet "$@"; }
install torch==2.13.0
install faiss-cpu ctranslate2 vector-quantize-pytorch sdv transformers \
    accelerate datasets joblib json-repair opacus pandas peft 'psutil<6' pyarrow scikit-learn
# Its tabular model does not use the torchvision and torchaudio that it asks for, and they would replace torch.
install --no-deps mostlyai-engine==2.7.3 xgrammar
