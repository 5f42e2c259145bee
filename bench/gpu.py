"""rawmed's GPU path beside compiled PyTorch. It needs no outside data, and writes bench/results/gpu.json."""

import json
import sys
from time import perf_counter

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from bench.ceilings import against_roofline
from bench.cpu.search import beside_torch
from bench.paper_sampling import tokens_a_second
from bench.timing import RESULTS, compared
from rawmed.kernels.in_use import kernels_for
from tests.gpu.models import GPU, TOKENS, TOP_K, paper_model


@torch.inference_mode()
def compiled_loop(batch: int, device: torch.device, tokens: int = TOKENS, **options: str) -> float:
    """Tokens a second of the same transformer, with a static cache and one compiled step."""
    model = paper_model().to(device, torch.bfloat16)
    shape, places = model.shape.transformer, torch.arange(tokens, device=device)
    size = batch, shape.heads, tokens, shape.width // shape.heads
    caches = [[torch.zeros(size, device=device, dtype=torch.bfloat16) for _ in "kv"] for _ in range(shape.layers)]
    positions = torch.randn(tokens, shape.width, device=device, dtype=torch.bfloat16)
    for cache in (cache for pair in caches for cache in pair):
        torch._dynamo.mark_static_address(cache)

    def step(drawn: Tensor, at: Tensor) -> Tensor:
        states = model.tokens[drawn] + positions[at]
        for layer, (keys, values) in zip(model.transformer.layers, caches, strict=True):

            def attend(qkv: Tensor, keys: Tensor = keys, values: Tensor = values) -> Tensor:
                keys[:, :, at], values[:, :, at] = qkv[:, 1, :, None], qkv[:, 2, :, None]
                return scaled_dot_product_attention(qkv[:, 0, :, None], keys, values, (places <= at)[None])[:, :, 0]

            states = layer(states, None, attend)
        best = model.head(model.transformer.norm(states)).float().topk(TOP_K)
        winner = (best.values.softmax(1) / torch.empty_like(best.values).exponential_()).argmax(1, keepdim=True)
        return best.indices.gather(1, winner)[:, 0]

    compiled, drawn = (
        torch.compile(step, fullgraph=True, dynamic=False, **options),
        torch.zeros(batch, device=device).long(),
    )
    for count in (3, tokens):  # the first round compiles and records
        start = perf_counter()
        for at in range(count):
            drawn = compiled(drawn, places[at : at + 1].clone()).clone()
        drawn.cpu()
    return batch * tokens / (perf_counter() - start)


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU here.")
    batch = 2048
    ours = tokens_a_second(GPU, batch, 2 * batch)
    peers = {
        f"torch.compile, batch {size}": compiled_loop(size, GPU.device, mode="reduce-overhead") for size in (256, batch)
    }
    rows = [
        compared("sampling at the paper's size", ours, peers, "tokens/s", 2),
        against_roofline(ours, GPU),
        compared("residual search", *beside_torch(2**19, (2**14, 2**17), "cuda")[:2], "vectors/s", 2),
    ]
    hardware = {"hardware": torch.cuda.get_device_name(), "kernels": kernels_for(GPU.device)}
    text = json.dumps([row | hardware for row in rows], indent=1)
    (RESULTS / "gpu.json").write_text(text + "\n")
    print(text)


if __name__ == "__main__":
    main()
