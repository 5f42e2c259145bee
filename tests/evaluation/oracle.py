"""The statistics again, written plainly with pandas and SciPy. The tests and the benchmark compare against it."""

import numpy as np
import pandas as pd
from scipy.spatial.distance import jensenshannon
from scipy.stats import entropy, ks_2samp

from rawmed.cohort.layout import Role


def load(folder, layout):
    """The number of stays, and each event table with `_stay` and `_minute`."""
    stays = pd.read_parquet(folder / f"{layout.stays.name}.parquet")
    tables = {}
    for table in layout.events:
        rows = pd.read_parquet(folder / f"{table.name}.parquet")
        owners = stays.reset_index().set_index(table.link_to).loc[rows[table.link]]
        rows["_stay"], time = owners["index"].to_numpy(), rows[table.time.name]
        rows["_minute"] = (
            time if table.time_unit else (time - owners[layout.stays.time.name].to_numpy()).dt.total_seconds() / 60
        )
        tables[table.name] = rows
    return len(stays), tables


def ks(real, other):
    return ks_2samp(real, other, method="asymp").statistic


def distance(real, other, numeric):
    real, other = real.dropna(), other.dropna()
    if real.empty or other.empty:
        return np.nan
    if numeric:
        return ks(real, other)
    return jensenshannon(*(counts.fillna(0) for counts in real.value_counts().align(other.value_counts())))


def association(rows, first, second):
    x, y = rows[first.name], rows[second.name]
    x, y = x[x.notna() & y.notna()], y[x.notna() & y.notna()]
    if x.empty:
        return 0
    if second.scored_as_number:
        return x.corr(y) if min(x.nunique(), y.nunique()) > 1 else 0
    if first.scored_as_number:
        return np.sqrt(x.groupby(y).transform("mean").var() / x.var()) if x.nunique() > 1 else 0
    joint = pd.DataFrame({"x": x, "y": y}).value_counts()
    own, other = (entropy(joint.groupby(level=level).sum()) for level in "xy")
    return (own + other - entropy(joint)) / own if own else 1


def correlation_gap(real, other, columns):
    gaps = np.zeros((len(columns), len(columns)))
    for i, j in zip(*np.triu_indices(len(columns)), strict=True):
        gaps[i, j] = gaps[j, i] = abs(
            association(real, columns[i], columns[j]) - association(other, columns[i], columns[j])
        )
    return gaps.mean()


def fidelity(real, other, layout):
    found = {name: [] for name in ("cde", "icde", "pcc", "ipcc", "null_rate_gap", "item_coverage")}
    features = 0
    for table in layout.events:
        ours, theirs = real[table.name], other[table.name]
        columns = sorted((c for c in table.columns if c.role == Role.GENERATED), key=lambda c: not c.scored_as_number)
        our_items, their_items = (dict(list(rows.groupby(table.item))) for rows in (ours, theirs))
        common = [item for item, rows in our_items.items() if len(rows) >= 0.001 * len(ours)]
        found["item_coverage"] += [item in their_items for item in common]
        for c in columns:
            found["cde"].append(distance(ours[c.name], theirs[c.name], c.scored_as_number))
            found["null_rate_gap"].append(abs(ours[c.name].isna().mean() - theirs[c.name].isna().mean()))
            if c.name != table.item and not c.per_stay:
                by_item = [
                    distance(our_items[i][c.name], their_items[i][c.name], c.scored_as_number)
                    for i in common
                    if i in their_items
                ]
                found["icde"].append(np.nanmean(by_item))
        found["pcc"].append(correlation_gap(ours, theirs, columns))
        large = [item for item, rows in our_items.items() if min(len(rows), len(their_items.get(item, ()))) >= 100]
        found["ipcc"].append(np.mean([correlation_gap(our_items[item], their_items[item], columns) for item in large]))
        combinations = theirs[[c.name for c in columns if not c.scored_as_number]].drop_duplicates()
        features += len(combinations) * (1 + sum(c.scored_as_number for c in columns))
    return {name: np.mean(values) for name, values in found.items()} | {"feature_count": features}


def timing(stays, tables):
    events = pd.concat([rows[["_stay", "_minute"]] for rows in tables.values()], ignore_index=True)
    events["_minute"] = (events._minute + 0.5) // 10 * 10
    gaps = events.sort_values(["_stay", "_minute"]).groupby("_stay")._minute.diff().dropna()
    counts = events._stay.value_counts().reindex(range(stays), fill_value=0)
    return {
        "time_gap": gaps[gaps > 0],
        "time_gap_with_ties": gaps,
        "absolute_time": events._minute,
        "event_count": counts,
    }


def figures(real_folder, other_folder, layout):
    real, other = load(real_folder, layout), load(other_folder, layout)
    ours, theirs = timing(*real), timing(*other)
    return fidelity(real[1], other[1], layout) | {name: ks(ours[name], theirs[name]) for name in ours}
