"""Tokens a second from a GPT-2 of the paper's size: `LIBRARY TYPE BATCH THREADS TOKENS TOP_K FOLDER`."""

import sys
from pathlib import Path
from time import perf_counter

import ctranslate2
import torch
from ctranslate2.converters.transformers import GPT2Loader
from transformers import GPT2Config, GPT2LMHeadModel

WORDS = [str(number) for number in range(1037)]


def gpt2() -> GPT2LMHeadModel:
    sizes = {"n_embd": 512, "n_layer": 12, "n_head": 8, "n_inner": 2048, "n_positions": 512}
    config = GPT2Config(vocab_size=len(WORDS), activation_function="relu", bos_token_id=0, eos_token_id=None, **sizes)
    return GPT2LMHeadModel(config).eval()


def with_transformers(kind: str, batch: int, threads: int, tokens: int, top_k: int, folder: Path) -> float:
    torch.set_num_threads(threads)
    model, prompts = gpt2().to(getattr(torch, kind)), torch.zeros(batch, 1, dtype=torch.long)
    drawing = {"do_sample": True, "top_k": top_k, "max_new_tokens": tokens, "cache_implementation": "static"}
    start = perf_counter()
    drawn = model.generate(prompts, attention_mask=torch.ones_like(prompts), **drawing)
    return drawn[:, 1:].numel() / (perf_counter() - start)


def with_ctranslate2(kind: str, batch: int, threads: int, tokens: int, top_k: int, folder: Path) -> float:
    if not folder.exists():
        spec = GPT2Loader().get_model_spec(gpt2())
        spec.register_vocabulary(WORDS)
        spec.config.bos_token = spec.config.eos_token = spec.config.unk_token = WORDS[0]
        spec.validate()
        spec.optimize()
        folder.mkdir(parents=True)
        spec.save(str(folder))
    generator = ctranslate2.Generator(str(folder), compute_type=kind, intra_threads=threads)
    lengths = {"min_length": tokens, "max_length": tokens, "include_prompt_in_result": False}
    start = perf_counter()
    results = generator.generate_batch([[WORDS[1]]] * batch, sampling_topk=top_k, **lengths)
    return sum(len(result.sequences_ids[0]) for result in results) / (perf_counter() - start)


if __name__ == "__main__":
    library, kind, *numbers, folder = sys.argv[1:]
    run = {"transformers": with_transformers, "ctranslate2": with_ctranslate2}[library]
    print(run(kind, *map(int, numbers), Path(folder)))
