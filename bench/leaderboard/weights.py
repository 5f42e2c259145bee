"""How well a codec brings back MIMIC's `patientweight` (paper Figure 2)."""

import numpy as np
import pandas as pd
from scipy.stats import ks_2samp

import rawmed
from rawmed.codecs.events import EVENT
from rawmed.codecs.latent.codec import LatentCodec
from rawmed.cohort.store import Cohort
from rawmed.compute import Compute
from rawmed.runs.folder import Run


def reconstruct_weights(run: Run) -> dict[str, float]:
    rawmed.train(run.path, stage="codec")
    cohort, codec = Cohort(run.folder("cohort")), LatentCodec.load(run.folder("codec"), Compute.choose(run.spec.train))
    table = cohort.layout.table("inputevents")
    place, rows = cohort.layout.events.index(table), cohort.events("train", table)
    decoded = codec.decode(codec.encode_given(place, rows)[1], np.zeros(len(rows))).tables[place].to_pandas()
    real = pd.to_numeric(rows["patientweight"].to_pandas()).dropna()
    back = pd.to_numeric(decoded.set_index(EVENT).patientweight).reindex(real.index)
    return {
        "weights_exact": float((back == real).mean()),
        "weights_lost": float(back.isna().mean()),
        "weights_ks": float(ks_2samp(real, back.dropna()).statistic),
        "whole_events": run.stamp("codec").summary["train_accuracy"],
    }
