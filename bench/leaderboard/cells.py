"""What is run. A cell is one generator, trained on one cohort with one seed."""

from typing import Any, NamedTuple

FOLDERS = {"eicu": "eicu-crd-demo-2.0.1", "challenge-2012": "challenge-2012", "mimic-iv": "mimic-iv-demo-2.2"}


class Cell(NamedTuple):
    board: str
    name: str
    generator: str = "rawmed"
    settings: dict[str, Any] = {}
    preset: str = "eicu"
    seed: int = 0
    minutes: float = 5
    stays: int = 5000

    @property
    def key(self) -> str:
        return f"{self.board}/{self.name}/{self.seed}"


def _latent(**settings: Any) -> dict[str, Any]:
    return {"method": "latent"} | {key.replace("__", "."): value for key, value in settings.items()}


def _quantiser(name: str, **settings: Any) -> Cell:
    return Cell("quantisers", name, "weights", _latent(**settings), "mimic-iv")


CELLS = [
    *(Cell("methods", "direct", seed=seed) for seed in range(3)),
    Cell("methods", "latent", settings=_latent()),
    Cell("methods", "latent without RQ", settings=_latent(codec__depth=1)),
    Cell("methods", "latent without time tokenization", settings=_latent(time__tokenization=False)),
    Cell("methods", "latent without time separation", settings=_latent(time__separation=False)),
    Cell("methods", "MOSTLY AI", "mostly"),
    Cell("methods", "SDV", "sdv"),
    Cell("windows", "direct, 6 h", settings={"window_hours": 6}),
    Cell("windows", "direct, 24 h", settings={"window_hours": 24}),
    Cell("windows", "latent, 6 h", settings=_latent(window_hours=6)),
    Cell("windows", "uncompressed text, 6 h", "text", {"window_hours": 6}),
    Cell("conditions", "real attributes", "attributes"),
    Cell("conditions", "real attributes and first quarter of events", "continued"),
    _quantiser("VQ", codec__depth=1),
    _quantiser("VQ, twice the positions", codec__depth=1, codec__positions=8),
    _quantiser("VQ, twice the codebook", codec__depth=1, codec__codebook_size=512),
    _quantiser("RQ"),
]
