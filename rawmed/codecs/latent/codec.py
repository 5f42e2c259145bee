"""A trained latent codec: sampled codes to validated rows."""

from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import Tensor

from rawmed.codecs.events import EVENT, DecodedEvents
from rawmed.codecs.latent.autoencoder import AutoencoderShape, EventAutoencoder
from rawmed.codecs.latent.grammar import Grammar
from rawmed.codecs.latent.serialiser import parse, serialise
from rawmed.codecs.latent.text_view import TextView
from rawmed.codecs.latent.vocabulary import Vocabulary
from rawmed.cohort.layout import MINUTE
from rawmed.compute import Compute
from rawmed.tables.constraints import Constraints, Repairer, Row
from rawmed.training.checkpoint import save_weights

_DECODE_BATCH = 512


class LatentCodec:
    def __init__(
        self,
        view: TextView,
        vocabulary: Vocabulary,
        constraints: Constraints,
        autoencoder: EventAutoencoder,
        compute: Compute,
        schema_decoding: bool = True,
    ) -> None:
        self.view, self.vocabulary, self.constraints, self.compute = view, vocabulary, constraints, compute
        self.autoencoder = autoencoder.to(compute.device).eval()
        self._grammar = Grammar(vocabulary, constraints) if schema_decoding else None
        self._repairer = Repairer(constraints)
        self._rows: dict[bytes, Row] = {}

    def save(self, folder: Path) -> None:
        self.vocabulary.save(folder)
        for name, part in (("view", self.view), ("constraints", self.constraints), ("shape", self.autoencoder.shape)):
            (folder / f"{name}.json").write_text(part.model_dump_json(), encoding="utf-8")
        save_weights(folder / "weights.safetensors", self.autoencoder.state_dict())

    @classmethod
    def load(cls, folder: Path, compute: Compute, schema_decoding: bool = True) -> Self:
        vocabulary = Vocabulary.load(folder)
        autoencoder = EventAutoencoder(read_shape(folder), torch.tensor(vocabulary.kinds))
        autoencoder.load_state_dict(load_file(folder / "weights.safetensors"))
        view = TextView.model_validate_json((folder / "view.json").read_bytes())
        constraints = Constraints.model_validate_json((folder / "constraints.json").read_bytes())
        return cls(view, vocabulary, constraints, autoencoder, compute, schema_decoding)

    @torch.inference_mode()
    def encode_given(self, table: int, rows: pa.Table) -> tuple[NDArray[np.integer], NDArray[np.integer]]:
        declared, device = self.view.tables[table], self.compute.device
        rows = self.view.of_rows(declared, rows)
        events = serialise(self.vocabulary, declared, rows, self.autoencoder.shape.length)
        batches = zip(*(torch.from_numpy(part).long().split(_DECODE_BATCH) for part in events[:2]), strict=True)
        with self.compute.autocast():
            codes = torch.cat([self.autoencoder.encode(*(part.to(device) for part in batch)) for batch in batches])
        ranks = pc.rank(rows[declared.item], tiebreaker="dense").to_numpy() if declared.item else np.zeros(len(rows))
        return table * 2**32 + ranks.astype(np.int64), codes.cpu().numpy()

    def forget(self) -> None:
        """Drop the remembered blocks, so that memory stays flat and no shard depends on the ones before it."""
        self._rows.clear()

    def verdicts(self, codes: NDArray[np.integer]) -> NDArray[np.int8]:
        return np.array([row.verdict for row in self.rows(codes)], np.int8)

    def decode(self, codes: NDArray[np.integer], minutes: NDArray[np.float64]) -> DecodedEvents:
        rows = self.rows(codes)
        owners = np.array([row.table for row in rows], np.int64)
        tables = []
        for index, table in enumerate(self.view.tables):
            events = np.flatnonzero(owners == index)
            columns = {EVENT: pa.array(events), MINUTE: pa.array(minutes[events])}
            for place, column in enumerate(table.generated):
                columns[column.name] = pa.array([rows[event].cells[place] for event in events], pa.string())
            tables.append(self.view.to_rows(table, pa.table(columns)))
        return DecodedEvents(tables, np.array([row.verdict for row in rows], np.int8))

    def rows(self, codes: NDArray[np.integer]) -> list[Row]:
        """Each distinct block of codes is decoded and repaired once."""
        keys = [block.tobytes() for block in codes]
        unseen = list({key: index for index, key in enumerate(keys) if key not in self._rows}.values())
        for start in range(0, len(unseen), _DECODE_BATCH):
            batch = unseen[start : start + _DECODE_BATCH]
            tokens, kinds = self.read(torch.from_numpy(codes[batch]))
            for index, event_tokens, event_kinds in zip(batch, tokens.tolist(), kinds.tolist(), strict=True):
                self._rows[keys[index]] = self._repairer.repair(parse(self.vocabulary, event_tokens, event_kinds))
        return [self._rows[key] for key in keys]

    @torch.inference_mode()
    def read(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        """Tokens and their types. Without the schema, each is the likeliest at its position, as in the paper."""
        token_head, kind_head = self.autoencoder.token_head, self.autoencoder.kind_head
        with self.compute.autocast():
            features = self.autoencoder.decode(codes.to(self.compute.device).long())
            if self._grammar is None:
                return token_head(features).argmax(-1), kind_head(features).argmax(-1)
            tokens = self._grammar.decode(features, token_head)
        return tokens, self.autoencoder.kinds[tokens]


def read_shape(folder: Path) -> AutoencoderShape:
    return AutoencoderShape.model_validate_json((folder / "shape.json").read_bytes())
