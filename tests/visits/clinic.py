"""A made-up clinic. Diabetes brings metformin, a cough brings albuterol, and a diagnosis tends to stay."""

import numpy as np
import pandas as pd

SECRET = "the patient keeps eleven striped ferrets in a disused lighthouse beside the northern harbour wall"
SPEC = """
[stays]
file = "visits"
id = "visit_id"
person = "person_id"
start = "day"

[notes]
files = ["notes"]
text = "note"

[[codes]]
type = "symptom"
paragraphs = ["complaint", "illness"]
lexicon = "symptoms"

[[codes]]
type = "diagnosis"
columns = ["first", "second"]

[[codes]]
type = "medication"
file = "drugs"
columns = ["ndc"]
mapping = { file = "names", key = "ndc", value = "name" }
"""
DRUGS = {"250.10": "00011", "493.90": "00022", "401.9": "00033"}


def clinic(persons=300):
    random, visits, drugs, notes = np.random.default_rng(0), [], [], []
    for person in range(persons):
        lasting = random.choice(list(DRUGS))
        for number in range(min(4, random.geometric(0.5))):
            key, other = (
                10_000 - len(visits),
                f"9{person:02d}.7" if person % 50 == 0 else random.choice(["272.0", "311", ""]),
            )
            visits.append((key, f"P{person}", f"2020-0{number + 1}-15", lasting, other))
            drugs += [(key, DRUGS[lasting]), (key, "99999")]
            complaint = "Cough" if lasting == "493.90" else random.choice(["Fatigue", "Headache"])
            notes.append(
                (
                    key,
                    f"Attending: Dr. Quillfeather\n\nChief Complaint:\n{complaint}.\n\nHistory of Present Illness:\n"
                    f"Seen by Quillfeather on 03/14/2020, MRN 4455667. Denies fever. {SECRET * (person < 4)}\n\n"
                    f"Social History:\nNone.\n\nDischarge Medications:\n"
                    f"1. {'Albuterol' if complaint == 'Cough' else 'Metformin'} daily.",
                )
            )
    return {
        "visits": pd.DataFrame(visits, columns=["visit_id", "person_id", "day", "first", "second"]),
        "drugs": pd.DataFrame(drugs, columns=["visit_id", "ndc"]),
        "names": pd.DataFrame({"ndc": [11, 22, 33], "name": ["metformin", "albuterol", "lisinopril"]}),
        "notes": pd.DataFrame(notes, columns=["visit_id", "note"]),
    }


def tiny_bart(folder, texts):
    """Random weights, and a tokenizer of these texts."""
    import torch
    from tokenizers import ByteLevelBPETokenizer
    from transformers import BartConfig, BartForConditionalGeneration, PreTrainedTokenizerFast

    special = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    pieces = ByteLevelBPETokenizer()
    pieces.train_from_iterator(texts, 500, special_tokens=list(special.values()), show_progress=False)
    folder.mkdir()
    pieces.save(str(folder / "pieces.json"))
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(folder / "pieces.json"), **special)
    sizes = {
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 64))
    }
    torch.manual_seed(0)
    BartForConditionalGeneration(
        BartConfig(
            vocab_size=len(tokenizer), d_model=48, init_std=0.2, dropout=0.0, max_position_embeddings=96, **sizes
        )
    ).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
