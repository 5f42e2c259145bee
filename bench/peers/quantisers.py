"""Vectors a second in a two-level residual search, by faiss and vector-quantize-pytorch: `ARRAYS.npz`."""

import json
import sys
from timeit import repeat

import faiss
import numpy as np
import torch
from vector_quantize_pytorch import ResidualVQ


def with_faiss(vectors: np.ndarray, codebook: np.ndarray):
    index = faiss.IndexFlatL2(codebook.shape[1])
    index.add(codebook)
    return lambda part: index.search(part - codebook[index.search(part, 1)[1][:, 0]], 1)


def with_pytorch_package(vectors: np.ndarray, codebook: np.ndarray):
    entries, width = codebook.shape
    quantiser = ResidualVQ(dim=width, num_quantizers=2, codebook_size=entries, shared_codebook=True).eval()
    return torch.inference_mode()(lambda part: quantiser(torch.from_numpy(part)[None]))


def rate(search, vectors: np.ndarray, batch: int) -> float:
    parts = np.split(vectors, len(vectors) // batch)
    return len(vectors) / min(repeat(lambda: list(map(search, parts)), number=1, repeat=3))


if __name__ == "__main__":
    arrays = np.load(sys.argv[1])
    vectors, codebook = arrays["vectors"], arrays["codebook"]
    makers = {"faiss": with_faiss, "vector-quantize-pytorch": with_pytorch_package}
    searches = {name: make(vectors, codebook) for name, make in makers.items()}
    sizes = (1024, 4096, len(vectors))
    print(json.dumps({name: max(rate(search, vectors, size) for size in sizes) for name, search in searches.items()}))
