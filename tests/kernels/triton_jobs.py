"""`interpret` runs the Triton kernels against their references, and `compile` builds them for an A100 and an H100."""

import sys

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from rawmed.kernels.gpu import decode_attention, residual_search
from tests.kernels import checks

SHARED_MEMORY = 99 * 1024  # of the smallest GPUs since the A100


def interpret():
    checks.check_attention(decode_attention.attend, "cpu")
    checks.check_search(residual_search.search, "cpu")


def compile_kernel(kernel, pointers, sizes, capability):
    signature = dict.fromkeys(kernel.arg_names, "i32") | pointers | dict.fromkeys(sizes, "constexpr")
    target = GPUTarget("cuda", capability, 32)
    built = triton.compile(ASTSource(kernel, signature, sizes), target=target, options={"num_stages": 2})
    assert built.asm["cubin"]
    assert built.metadata.shared <= SHARED_MEMORY, (sizes, built.metadata.shared)


def compile_all():
    for capability in (80, 90):
        for kind, width in (("*bf16", 64), ("*fp32", 48)):
            pointers = dict.fromkeys(("qkv", "keys", "values", "out"), kind) | {"rows": "*i64", "positions": "*i64"}
            compile_kernel(decode_attention.kernel, pointers, decode_attention.blocks(width), capability)
        for width in (4, residual_search.WIDEST):
            pointers = dict.fromkeys(("vectors", "codebook", "half_norms"), "*fp32") | {"codes": "*i64"}
            compile_kernel(residual_search.kernel, pointers, residual_search.blocks(width), capability)


if __name__ == "__main__":
    {"interpret": interpret, "compile": compile_all}[sys.argv[1]]()
