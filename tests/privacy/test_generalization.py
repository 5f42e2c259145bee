from collections import defaultdict
from itertools import count, islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rawmed.privacy.generalization import OTHER_SUFFIX, GeneralizationRules, generalize_texts

NAME_RULES = GeneralizationRules(min_persons=4, min_specific_persons=8)
VALUE_RULES = GeneralizationRules(min_persons=4, min_column_persons=4)


def generalize(person_counts, rules=NAME_RULES):
    persons = count()
    holders = {text: list(islice(persons, person_count)) for text, person_count in person_counts.items()}
    result = generalize_texts({"": holders}, rules)[""]
    return [result[text].text if text in result else None for text in person_counts]


@pytest.mark.parametrize(
    ("person_counts", "expected"),
    [
        ({"Heparin 5000 U": 8, "HEPARIN  5000 U": 1}, ["Heparin 5000 U"] * 2),
        ({"Heparin 5000 U": 3, "10 ML VIAL : HEPARIN 1%": 2, "Warfarin": 3}, ["Heparin (other)"] * 2 + [None]),
        ({"Heparin 5000 U": 7, "Heparin 100 U": 7, "Warfarin": 4}, ["Heparin (other)"] * 2 + ["Warfarin"]),
        ({"Emergency department": 4}, ["Emergency department"]),
        ({"Heparin": 9, "Heparin 5000 U": 1}, ["Heparin"] * 2),
        ({"Sodium chloride 0.9%": 4, "Sodium chloride 3%": 4}, ["Sodium chloride (other)"] * 2),
        ({"Insulin aspart 1": 4, "Insulin aspart 2": 4, "Insulin lispro": 1}, ["Insulin (other)"] * 3),
        ({"I21.01": 4, "I21.02": 4, "I50.9": 2, "I50.1": 2}, ["I21.0", "I21.0", "I50", "I50"]),
        ({"9:4280": 2, "9:42822": 2, "9:V5861": 1}, ["9:428", "9:428", None]),
        ({"50912": 2, "50913": 2}, [None, None]),
        ({"2345-7": 2, "2345-9": 2}, [None, None]),
        ({"renal|failure|acute": 2, "renal|stone": 2}, ["renal"] * 2),
    ],
)
def test_rare_names_and_codes_become_their_ancestor(person_counts, expected):
    assert generalize(person_counts) == expected


@pytest.mark.parametrize(
    ("person_counts", "expected"),
    [
        ({"1,000 mg": 4, "750 MG": 1, "500 mg": 1, "900 mL": 1}, ["1,000 mg", "1,000 mg", None, None]),
        ({"Negative": 9, "Positive": 3, "Not detected": 2, "Not done": 2}, ["Negative", None, None, None]),
        ({"Reactive": 4, "Reactive, low titre": 1, "Non-reactive": 1}, ["Reactive", "Reactive", None]),
        ({"2": 9, "3": 1, "2+": 9, "3+": 1}, ["2", None, "2+", None]),
    ],
)
def test_rare_values_become_a_true_common_value_or_null(person_counts, expected):
    assert generalize(person_counts, VALUE_RULES) == expected


def test_measurement_never_joins_another_item():
    rules = GeneralizationRules(min_persons=4, merges_into_common=False)
    assert generalize({"Sodium": 9, "Sodium, urine": 1, "SODIUM": 1}, rules) == ["Sodium", None, "Sodium"]


names = st.lists(st.sampled_from(["Alpha", "ALPHA", "beta", "gamma", "5", "I21.4", "|"]), min_size=1, max_size=3)


@given(st.dictionaries(names.map(" ".join), st.sets(st.integers(0, 30), max_size=6), max_size=40))
def test_every_result_is_shared_and_true_of_its_texts(holders):
    persons = defaultdict(set)
    for text, result in generalize_texts({"": holders}, NAME_RULES)[""].items():
        persons[result.text] |= holders[text]
        assert result.text.removesuffix(OTHER_SUFFIX).casefold() in text.casefold()
    assert all(len(group) >= NAME_RULES.min_persons for group in persons.values())
