"""The three report generators. They share BART's frozen encoder and embeddings, and each has a decoder of its own.

A draft is prompted by the health state and the events so far. A polished paragraph also gets the other two drafts.
"""

from collections.abc import Sequence
from copy import deepcopy
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, linear, pad
from torch.nn.utils.rnn import pad_sequence

from rawmed.compute import Compute
from rawmed.kernels.constrained_draw import Randomness, Truncation
from rawmed.models.drawing import draw_token
from rawmed.spec.visits import PARAGRAPHS, TYPES, Reports
from rawmed.visits.records import KINDS

_NAME_TOKENS, _COMPLAINT_TOKENS = 128, 48
UNREPEATED = 4  # tokens in a row that a paragraph has only once, or a small model falls into loops
_SHRINK_AT = 0.75  # of the rows. A new shape costs a processor's bfloat16 products more than a few idle rows do


class Cues(NamedTuple):
    """What some visits' reports are about."""

    states: Tensor  # [visits, 4, width]: the health state, and each type's events
    names: list[list[list[str]]]  # [visit][type]: the codes, spelt out

    def take(self, visits: Sequence[int]) -> "Cues":
        return Cues(self.states[list(visits)], [self.names[visit] for visit in visits])

    def spelt(self, place: int) -> list[str]:
        return [
            " ".join(f"{TYPES[kind]}: {', '.join(own[kind])}." for kind in KINDS[: place + 1]) for own in self.names
        ]


class Writer(nn.Module):
    def __init__(self, bart: Any, tokenizer: Any, width: int, settings: Reports, compute: Compute) -> None:
        super().__init__()
        self.settings, self.tokenizer, self.config, self.device = settings, tokenizer, bart.config, compute.device
        decoder, size = bart.model.decoder, bart.config.d_model
        self._head = bart.lm_head.weight.detach().to(compute.device, compute.dtype)
        self._bias = bart.final_logits_bias[0].to(compute.device, compute.dtype)
        # In a list, so that checkpoints do not hold it.
        self._frozen = [in_dtype(bart.model.encoder.requires_grad_(False).to(compute.device), compute.dtype)]
        decoder.embed_tokens = None
        self.decoders = nn.ModuleList(deepcopy(decoder) for _ in PARAGRAPHS)
        self.prompts = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, size)) for _ in range(1 + len(KINDS))
        )
        self.feedback = nn.ModuleList(nn.Sequential(nn.LayerNorm(size), nn.Linear(size, size)) for _ in PARAGRAPHS)
        self.gist = lru_cache(maxsize=50_000)(self._gist)
        self._legal = torch.ones(1, len(self._head), dtype=torch.bool, device=compute.device)
        self._legal[0, [own for own in tokenizer.all_special_ids if own != self.config.eos_token_id]] = False
        self._legal[0, len(tokenizer) :] = False

    def tokens(self, place: int, text: str) -> list[int]:
        """A paragraph that is too long has no end token. Text that looks like a special token stays text."""
        ids = self.tokenizer(text, add_special_tokens=False, split_special_tokens=True, verbose=False)["input_ids"]
        return [*ids, self.config.eos_token_id][: self._longest(place)]

    def errors(self, place: int, cues: Cues, reports: Sequence[Sequence[str]], polishing: Tensor) -> Tensor:
        """The mean over a paragraph's tokens. Where it is `polishing`, the true paragraphs stand in for the drafts."""
        memory, mask = self._memory(place, cues, self._gists(reports) if polishing.any() else None, polishing)
        wanted = [torch.tensor(self.tokens(place, report[place])) for report in reports]
        targets = pad_sequence(wanted, True, -1).to(self.device)
        inputs = torch.cat([self._opening(len(targets)), targets[:, :-1].clamp(min=0)], 1)
        states = self._decoded(place, inputs, memory, mask, None)[:, 1:][targets >= 0]
        return cross_entropy(linear(states, self._head, self._bias).float(), targets[targets >= 0])

    @torch.inference_mode()
    def write(
        self, cues: Cues, seed: int, streams: Tensor, truncation: Truncation, usual: Sequence[bool]
    ) -> list[list[str]]:
        """Each visit's paragraphs. The `usual` ones are never empty: truncation would favour an end at once."""
        reports: list[list[str]] = []
        for phase in range(1 + self.settings.deliberation):
            gists, polishing = self._gists(reports) if phase else None, torch.full((len(streams),), bool(phase))
            paragraphs = []
            for place in range(len(PARAGRAPHS)):
                random = Randomness(seed, streams, torch.full_like(streams, (phase * len(PARAGRAPHS) + place) * 2**16))
                paragraphs.append(
                    self._sampled(place, *self._memory(place, cues, gists, polishing), random, truncation, usual[place])
                )
            reports = [list(report) for report in zip(*paragraphs, strict=True)]
        return reports

    def _longest(self, place: int) -> int:
        longest = min(self.settings.max_tokens, self.config.max_position_embeddings - 2)
        return int(longest if place else min(longest, _COMPLAINT_TOKENS))

    def _opening(self, count: int) -> Tensor:
        return torch.tensor([self.config.decoder_start_token_id, self.config.bos_token_id], device=self.device).repeat(
            count, 1
        )

    def _encoded(self, texts: Sequence[str], most: int) -> tuple[Tensor, Tensor]:
        most = min(most, self.config.max_position_embeddings - 8)
        found = self.tokenizer(list(texts), padding=True, truncation=True, max_length=most, return_tensors="pt")
        return self._frozen[0].embed_tokens(found["input_ids"].to(self.device)), found["attention_mask"].to(self.device)

    @torch.no_grad()
    def _gist(self, text: str) -> Tensor:
        inputs, _ = self._encoded([text or "."], self.settings.max_tokens)  # a draft may be empty
        return self._frozen[0](inputs_embeds=inputs).last_hidden_state[0].float().mean(0)

    def _gists(self, reports: Sequence[Sequence[str]]) -> Tensor:
        """[visits, paragraphs, size]."""
        return torch.stack([torch.stack(list(map(self.gist, report))) for report in reports])

    def _memory(self, place: int, cues: Cues, gists: Tensor | None, polishing: Tensor) -> tuple[Tensor, Tensor]:
        prompts = [self.prompts[at](cues.states[:, at]) for at in range(2 + place)]
        others = [at for at in range(len(PARAGRAPHS)) if at != place]
        prompts += [prompts[0] * 0 if gists is None else self.feedback[at](gists[:, at]) for at in others]
        # BART's own embeddings are small, and a prompt should weigh as they do.
        inputs = torch.stack(prompts, 1).float() * 0.1
        mask = pad(polishing.to(self.device).long()[:, None].expand(-1, len(others)), (2 + place, 0), value=1)
        if self.settings.code_names:
            names, named = self._encoded(cues.spelt(place), _NAME_TOKENS)
            inputs, mask = torch.cat([inputs, names], 1), torch.cat([mask, named], 1)
        return self._frozen[0](inputs_embeds=inputs, attention_mask=mask).last_hidden_state, mask

    def _decoded(self, place: int, tokens: Tensor, memory: Tensor, mask: Tensor, cache: Any) -> Tensor:
        return self.decoders[place](
            inputs_embeds=self._frozen[0].embed_tokens(tokens),
            encoder_hidden_states=memory,
            encoder_attention_mask=mask,
            cache=cache,
            use_cache=cache is not None,
        ).last_hidden_state

    def _sampled(
        self, place: int, memory: Tensor, mask: Tensor, random: Randomness, truncation: Truncation, wanted: bool
    ) -> list[str]:
        from transformers import DynamicCache, EncoderDecoderCache

        cache, end = EncoderDecoderCache(DynamicCache(), DynamicCache()), self.config.eos_token_id
        written = torch.full((len(memory), self._longest(place)), end, device=self.device)
        rows, tokens = torch.arange(len(memory), device=self.device), self._opening(len(memory))
        going = torch.ones_like(rows, dtype=torch.bool)
        for step in range(written.shape[1]):
            logits = linear(self._decoded(place, tokens, memory, mask, cache)[:, -1], self._head, self._bias)
            logits = _without_repeats(logits.float(), written[rows, :step])
            logits[:, end] -= 1e4 * (wanted and not step)
            own = Randomness(random.seed, random.streams[rows], random.counters[rows] + step)
            written[rows, step] = drawn = draw_token(logits, self._legal, own, truncation).where(going, end)
            going, tokens = drawn != end, drawn[:, None]
            if not going.any():
                break
            if going.sum() < _SHRINK_AT * len(rows):
                kept = going.nonzero()[:, 0]
                cache.batch_select_indices(kept)
                rows, tokens, memory, mask, going = (part[kept] for part in (rows, tokens, memory, mask, going))
        return [" ".join(text.split()) for text in self.tokenizer.batch_decode(written, skip_special_tokens=True)]


def _without_repeats(logits: Tensor, written: Tensor) -> Tensor:
    if written.shape[1] < UNREPEATED:
        return logits
    runs = written.unfold(1, UNREPEATED, 1)
    repeats = (runs[..., :-1] == written[:, None, 1 - UNREPEATED :]).all(2)
    return logits.scatter_add_(1, runs[..., -1], repeats * -1e4)


def in_dtype(module: nn.Module, dtype: torch.dtype) -> Any:
    """Autocast would convert weights that are not trained again at every use."""
    for layer in module.modules():
        if isinstance(layer, nn.Linear):
            layer.to(dtype)
    return module
