"""Reports on ACI-Bench's test notes: python -m bench.visits.reports DATA_DIR [MODEL ...]

Every model gets the same codes, epochs, token limit, sampling and privacy rules. Finished work is kept in bench/.cache.
"""

import json
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from torch import nn

import rawmed
from bench.measuring import CACHE, record
from rawmed.compute import Compute
from rawmed.runs.folder import Run
from rawmed.spec.visits import PARAGRAPHS
from rawmed.training.loop import Trainer
from rawmed.training.recipe import Recipe
from rawmed.visits.evaluation import text
from rawmed.visits.evaluation.groups import shuffled_order
from rawmed.visits.model.backbone import load_backbone
from rawmed.visits.model.fitting import load_health, load_writer, names_of
from rawmed.visits.model.writer import UNREPEATED, Cues, in_dtype
from rawmed.visits.reporting import Reporter, guarded, report_truncation
from rawmed.visits.store import VisitCohort

FOLDER = CACHE / "aci"
SETTINGS = {"reports.backbone": "facebook/bart-base", "reports.max_epochs": 10, "train.max_minutes": 600}
MODELS = {"full": {}, "no-deliberation": {"reports.deliberation": False}, "plain": {}}


class PlainBart:
    """One BART with all its weights trained, which writes a paragraph from its name and the codes."""

    def __init__(self, run, cohort):
        self.model, self.tokenizer = load_backbone(run.spec.reports.backbone)
        # A checkpoint cannot hold tensors that share memory, as the tied embeddings do.
        self.model.register_state_dict_post_hook(
            lambda _, state, *__: state.update(
                {name: state[name].clone() for name in state if "embed_tokens" in name or "lm_head" in name}
            )
        )
        self.settings, self.examples = (
            run.spec.reports,
            {split: self._examples(cohort, split) for split in ("train", "valid", "test")},
        )

    def _examples(self, cohort, split):
        true, names = cohort.paragraphs(split), names_of(cohort.patients(split), cohort.outline.vocabulary)
        cues = Cues(torch.empty(0), [names[visit] for visit in true])
        prompts = [[f"{name}. {spelt}" for spelt in cues.spelt(place)] for place, name in enumerate(PARAGRAPHS)]
        return prompts, list(true.values())

    def hidden_matrices(self):
        return []

    def epoch(self, random):
        order = random.permutation(len(self.examples["train"][1]))
        return np.array_split(order, -(-len(order) // self.settings.batch_size))

    def loss(self, batch, split="train"):
        """Every token weighs the same. Under MSIC's weights, one shared decoder learns to write only complaints."""
        (prompts, reports), total, tokens = self.examples[split], 0, 0
        for place in range(len(PARAGRAPHS)):
            inputs = self.tokenizer([prompts[place][at] for at in batch], padding=True, return_tensors="pt")
            ids = [
                self.tokenizer(reports[at][place], verbose=False)["input_ids"][: self.settings.max_tokens + 1]
                for at in batch
            ]
            labels = nn.utils.rnn.pad_sequence(list(map(torch.tensor, ids)), True, -100)
            count = sum(map(len, ids))
            total, tokens = total + count * self.model(**inputs, labels=labels).loss, tokens + count
        return total / tokens

    def validation_loss(self):
        batches = np.array_split(np.arange(len(self.examples["valid"][1])), 5)
        return float(np.mean([float(self.loss(batch, "valid")) for batch in batches]))

    def write(self, truncation):
        sampling = truncation._asdict() | {"do_sample": True, "num_beams": 1, "no_repeat_ngram_size": UNREPEATED}
        sampling["min_new_tokens"] = 2  # the first is always the opening token
        paragraphs = []
        for prompts in self.examples["test"][0]:
            inputs = self.tokenizer(prompts, padding=True, return_tensors="pt")
            written = self.model.generate(**inputs, **sampling, max_new_tokens=self.settings.max_tokens + 2)
            paragraphs.append(self.tokenizer.batch_decode(written, skip_special_tokens=True))
        return list(zip(*paragraphs, strict=True))


def plain(run, cohort, compute):
    task, settings = PlainBart(run, cohort), run.spec.reports
    chosen = settings.model_dump(include={"learning_rate", "max_epochs", "max_steps"})
    chosen |= {"optimiser": "adamw", "weight_decay": 0.01, "schedule": "annealed", "patience": 4}
    recipe = Recipe.of(run.spec, chosen, run.spec.train.max_minutes).model_copy(update={"checkpoint_seconds": 600})
    Trainer(task, recipe, compute, FOLDER / "plain-training").fit("plain BART")
    torch.manual_seed(0)
    task.model.lm_head.weight = nn.Parameter(task.model.lm_head.weight.detach().clone())
    in_dtype(task.model, compute.dtype)
    with compute.autocast():
        written = task.write(report_truncation(run.spec))
    return {"plain": [[guarded(own, cohort, Counter()) for own in report] for report in written]}


def msic(name, run, cohort, compute):
    rawmed.train(run.path)
    health = load_health(run.folder("model"), compute.device)
    writer = load_writer(run.spec, run.folder("codec"), run.folder("model"), health.width, compute)
    reporter, visits = Reporter(health, writer, cohort, run.spec, compute), list(cohort.paragraphs("test"))
    cues = {name: reporter.cues(cohort.patients("test")).take(visits)}
    if name == "full":
        cues["shuffled"] = cues[name].take(shuffled_order(len(visits), 0))
    return {side: reporter.write(own, 0, np.arange(len(visits)), Counter()) for side, own in cues.items()}


def main(data, names):
    for name in names:
        rawmed.prepare("aci-bench", data / "aci-bench", FOLDER / name, settings=SETTINGS | MODELS[name])
        run = Run.open(FOLDER / name)
        cohort, compute = VisitCohort(run.folder("cohort")), Compute.choose(run.spec.train)
        if not (file := FOLDER / f"{name}.json").exists():
            written = plain(run, cohort, compute) if name == "plain" else msic(name, run, cohort, compute)
            file.write_text(json.dumps(written))
    written = {
        side: own for file in sorted(FOLDER.glob("*.json")) for side, own in json.loads(file.read_text()).items()
    }
    true, patients = cohort.paragraphs("test"), cohort.patients("test")
    scores = {side: text.overlaps(own, list(true.values())) for side, own in written.items()}
    scores |= {
        f"full minus {side}": {key: scores["full"][key] - own[key] for key in own}
        for side, own in scores.items()
        if side != "full" and "full" in scores
    }
    results = {side: {key: text.mean_score(score, 0) for key, score in own.items()} for side, own in scores.items()}
    for side, reports in (written | {"true notes": list(true.values())}).items():
        stray = text.stray_drugs(dict(zip(true, reports, strict=True)), patients, cohort.outline.vocabulary, 0)
        results.setdefault(side, {})["stray_drugs"] = stray
    rounded = {
        side: {key: [round(x, 2) for x in (f.value, f.low, f.high) if x is not None] for key, f in own.items()}
        for side, own in results.items()
    }
    record("reports", {"test_notes": len(true), "coverage": cohort.outline.coverage, "value_low_high": rounded})


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or list(MODELS))
