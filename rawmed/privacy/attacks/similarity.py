"""The similarity attack: a member is more similar to its nearest output record than a non-member is."""

from rawmed.privacy.attacks.records import Floats, Records, find_nearest
from rawmed.privacy.attacks.targets import Targets


def score_similarity(targets: Targets, output: Records) -> Floats:
    """Each person's highest Jaccard similarity between one of their records and an output record."""
    return targets.records.max_by_person(find_nearest(targets.records.facts, output.facts)[1])
