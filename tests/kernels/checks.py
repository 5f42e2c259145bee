"""Comparing a GPU kernel with its reference, on a GPU or on whatever stands in for one."""

import torch

from rawmed.kernels import constrained_draw, decode_attention, residual_search
from rawmed.kernels.constrained_draw import Randomness, Truncation


def check_attention(attend, device):
    torch.manual_seed(0)
    for dtype in (torch.float32, torch.bfloat16):
        for heads, width, window, spare in ((1, 64, 150, 0), (3, 6, 7, 3), (2, 48, 65, 10), (1, 1, 1, 0)):
            positions, rows = torch.tensor([0, 1, 63, 64, 149, 400]), torch.randperm(8)[:6]
            # bfloat16 holds these exactly, so it does not matter how the interpreter rounds.
            qkv = torch.randn(6, 3, heads, width).bfloat16().float()
            cache = torch.randn(2, 8, heads, window + spare, width).to(dtype)
            for row, position in zip(rows, positions, strict=True):
                cache[:, row, :, position + 1 :] = torch.nan
            arguments = [part.clone().to(device) for part in (qkv, cache, rows, positions)]
            expected = decode_attention.reference(qkv, cache, rows, positions, window)
            torch.testing.assert_close(attend(*arguments, window).cpu(), expected, atol=1e-4, rtol=1e-4)
            torch.testing.assert_close(arguments[1].cpu(), cache, atol=0, rtol=0, equal_nan=True)


def check_search(search, device):
    torch.manual_seed(0)
    for count, width, entries, depth in ((1, 1, 1, 1), (131, 4, 256, 2), (70, 33, 65, 3), (40, 256, 100, 2)):
        vectors, codebook = torch.randint(-4, 5, (count, width)).float(), torch.randint(-2, 3, (entries, width)).float()
        found = search(vectors.to(device), codebook.to(device), depth).cpu()
        assert torch.equal(found, residual_search.reference(vectors, codebook, depth))


def check_draw(draw, device, rows=200):
    torch.manual_seed(0)
    for classes in (1, 31, 33, 150):
        for truncation in (Truncation(), Truncation(0.5, 9), Truncation(2.0, 20, 0.8)):
            masks = torch.rand(6, classes) < torch.arange(6)[:, None] / 5
            inputs = (3 * torch.randn(rows, classes)).round(decimals=1), masks, torch.arange(rows) % 6
            keys = torch.arange(rows) * 2**33, torch.arange(rows) % 5
            random = Randomness(7, *(part.to(device) for part in keys))
            found = draw(*(part.to(device) for part in inputs), random, truncation).cpu()
            # A random number within rounding of a boundary may fall on either side.
            assert (found != constrained_draw.reference(*inputs, Randomness(7, *keys), truncation)).sum() <= rows // 200
