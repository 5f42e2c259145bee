"""An attack's score, with its distribution under the null hypothesis that the output is independent of the split.

Every score is a difference between the members' and the non-members' mean of a per-person value. Under the null
hypothesis the membership labels are exchangeable, so the moments of the permutation distribution have a closed form.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from rawmed.privacy.attacks.records import Floats, Mask

_FALSE_POSITIVE_RATE = 0.01


@dataclass(frozen=True)
class MeanDifference:
    value: float
    standard_error: float
    null_sd: float
    null_skewness: float

    def compute_null_quantile(self, probability: float) -> float:
        """From the Pearson type III distribution, and never below the normal distribution's quantile."""
        return self.null_sd * float(stats.pearson3.ppf(probability, max(self.null_skewness, 0)))


def compare_means(values: Floats, member_mask: Mask, extra_variance: float = 0) -> MeanDifference:
    """Members' minus non-members' mean. `extra_variance` is per person, and covers dependence between persons."""
    groups, person_count = (values[member_mask], values[~member_mask]), len(values)
    member_count, non_member_count = map(len, groups)
    inverse_size = 1 / member_count + 1 / non_member_count
    null_variance = (values.var(ddof=1) + extra_variance) * inverse_size
    # The third moment of the non-members' sum, as a sample without replacement; the difference falls as it rises.
    third_moment = -np.mean((values - values.mean()) ** 3) * inverse_size**2 * (member_count - non_member_count)
    third_moment *= person_count / ((person_count - 1) * (person_count - 2))
    return MeanDifference(
        value=float(groups[0].mean() - groups[1].mean()),
        standard_error=float(np.sqrt(sum((group.var(ddof=1) + extra_variance) / len(group) for group in groups))),
        null_sd=float(np.sqrt(null_variance)),
        null_skewness=float(third_moment / null_variance**1.5) if null_variance > 1e-18 else 0,
    )


def compute_percentiles(scores: Floats) -> Floats:
    """Each score's percentile in its column, in (0, 1). A NaN is a person who is in that column's reference."""
    return (stats.rankdata(scores, axis=0, nan_policy="omit") - 0.5) / np.isfinite(scores).sum(0)


def compare_percentiles(percentiles: Floats, member_mask: Mask) -> MeanDifference:
    """The AUROC minus 0.5, averaged over the references, which are the columns."""
    # Held-out persons are in each other's references, which doubles the variance that the reference contributes.
    # Averaging over complementary halves leaves half of the variance between references.
    reference_variance = float(percentiles[member_mask].var(1).mean()) / 2
    return compare_means(np.nanmean(percentiles, 1), member_mask, reference_variance)


def compute_tpr(percentiles: Floats, member_mask: Mask) -> float | None:
    """The true positive rate at a false positive rate of 1%; None if there are too few non-members to resolve it."""
    if (~member_mask).sum() * _FALSE_POSITIVE_RATE < 1:
        return None
    positives, negatives = percentiles[member_mask].ravel(), percentiles[~member_mask].ravel()
    negatives = negatives[np.isfinite(negatives)]
    cutoff = np.quantile(negatives, 1 - _FALSE_POSITIVE_RATE, method="inverted_cdf")
    # Persons at the cutoff are predicted at random, with the probability that gives exactly that rate.
    tie_probability = (_FALSE_POSITIVE_RATE - np.mean(negatives > cutoff)) / np.mean(negatives == cutoff)
    return float(np.mean(positives > cutoff) + tie_probability * np.mean(positives == cutoff))
