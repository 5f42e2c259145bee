import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rawmed.spec.visits import Headings
from rawmed.visits.evaluation.frequencies import Frequencies, agreement
from rawmed.visits.evaluation.text import overlaps, stray_drugs
from rawmed.visits.records import Patients, Vocabulary
from rawmed.visits.text.lexicon import built_in
from rawmed.visits.text.paragraphs import ParagraphCutter
from rawmed.visits.text.phrases import RUN, phrases_of, without_rare
from rawmed.visits.text.scrubbing import Scrubber


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("Low BACK PAIN and dyspnea", ["back pain", "shortness of breath"]),
        ("Denies fever, chills or cough, but has a headache.", ["headache"]),
        ("No nausea. Vomiting since noon.", ["vomiting"]),
        ("She doesn't have a rash and reports fatigue", ["fatigue"]),
        ("Chest pain is absent; no change in her cough", ["cough"]),
        ("Fever: none", []),
    ],
)
def test_a_lexicon_passes_over_what_is_denied(text, found):
    assert built_in("symptoms").find(text) == found


def test_paragraphs_run_to_the_next_heading():
    note = (
        "CC: Cough.\r\n\r\nHISTORY OF PRESENT ILLNESS\r\n\r\nTwo\r\ndays.\r\nEXAM\r\nClear.\r\n\r\n"
        "discharge medications:\r\nA\r\nSig: daily\r\n\r\nFollowup Instructions: None"
    )
    assert ParagraphCutter(Headings()).cut(note) == ["Cough.", "Two days.", "A Sig: daily"]


@pytest.mark.parametrize(
    ("text", "scrubbed"),
    [
        ("Zebulon O'Quax is a 94-year-old man. Zebulon fell.", "[NAME] is a 90-year-old man. [NAME] fell."),
        ("Name: Vantrell, Ysolde", "Name: [NAME]"),
        (
            "Patient Tarquin Vell saw Dr. J. Obuya-Lind and Ines Moor, MD",
            "Patient [NAME] saw Dr. J. [NAME] and [NAME], MD",
        ),
        (
            "On 2019-03-14, 14.03.2019, 3/14/19, March 14th, 2019 and 14 Mar 2019",
            "On [DATE], [DATE], [DATE], [DATE] and [DATE]",
        ),
        ("SEEN BY DR. VANTRELL. MRS OBUYA IS WELL", "SEEN BY DR. [NAME]. MRS [NAME] IS WELL"),
        ("told dr. vantrell about mr. obuya", "told dr. [NAME] about mr. [NAME]"),
        ("Attending: Dr. Vantrell", "Attending: Dr. [NAME]"),
        ("Her son Mr. Vell is a 40-year-old", "Her son Mr. [NAME] is a 40-year-old"),
        ("Drs. Vell and Obuya, Dr.Vane, Dr. van der Quax", "Drs. [NAME] and [NAME], Dr.[NAME], Dr. van der [NAME]"),
        ("Ysolde Vantrell (daughter) came. Sincerely, Tarquin Vell", "[NAME] (daughter) came. Sincerely, [NAME]"),
        ("03/14, 14MAR2020, MARCH 14, the 14th of march, Sept '19", "[DATE], [DATE], [DATE], the [DATE], [DATE]"),
        ("Record number is 4455; +44 20 7946 0958; 12 Maple Street", "Record number is [ID]; [ID]; [ID]"),
        ("aged 95, a 92-yr-old, ninety-three-year-old", "aged 90, a 90-yr-old, 90-year-old"),
        ("She may 2 hours later take 1/2 a tablet, strength 5/5", None),
        ("She saw her PCP. We agreed with the Nurse. Rest.", None),
        ("Dr. Le saw Mr. Van", "Dr. [NAME] saw Mr. [NAME]"),
        ("Severe MR. Echo is due.", None),
        ("MRN: A-1234, 55443322, call 555-010-1234", "MRN: [ID], [ID], call [ID]"),
        ("BP 120/80, heparin 25000 units, pain 7/10. May take 2000 mg.", None),
    ],
)
def test_names_dates_and_numbers_are_scrubbed(text, scrubbed):
    assert Scrubber().scrub(text, set()) == (scrubbed or text)


def test_a_name_shown_in_one_note_leaves_all_notes_unless_it_is_an_ordinary_word():
    scrubber = Scrubber()
    for note in ("Dr. Vantrell and Mr. White came.", "white cells", "white matter"):
        scrubber.learn(note, set())
    assert scrubber.scrub("Per VANTRELL, White cells are low.", set()) == "Per [NAME], White cells are low."


def test_one_false_name_does_not_take_a_common_word_from_all_notes():
    scrubber = Scrubber()
    for note in ["Ask the Dr. We wait.", *["We rest."] * 20, *["Then we rest."] * 15]:
        scrubber.learn(note, set())
    assert scrubber.scrub("We know that we rest.", set()) == "We know that we rest."


def test_a_rare_place_or_employer_is_never_written():
    scrubber, note = Scrubber(), "She works at Quillworks in Upper-Vantry, as the Head of sales. Fever began."
    for own in (note, "Her head aches."):
        scrubber.learn(own, set())
    assert scrubber.proper_words(note) == {"quillworks", "upper", "vantry"}
    rare = np.unique(phrases_of(note, scrubber.proper_words(note)))
    assert without_rare("Fever began. Mr. X is from VANTRY (north). Head is clear.", rare) == (
        "Fever began. Head is clear.",
        1,
    )


@given(st.lists(st.lists(st.integers(0, 39), min_size=2, max_size=2), max_size=8))
def test_no_rare_run_survives(spans):
    note = [f"w{n}" + "." * (n % 7 == 6) for n in range(40)]
    text, dropped = without_rare(
        " ".join(word for span in spans for word in note[slice(*sorted(span))]).upper(),
        np.unique(phrases_of(" ".join(note))),
    )
    assert not any(" ".join(note[at : at + RUN]) in text.lower() for at in range(41 - RUN))
    assert dropped or len(text.split()) == sum(abs(last - first) for first, last in spans)


def test_the_scores_are_those_worked_out_by_hand():
    real = Frequencies(
        Patients.of_pairs(np.array([2, 2]), np.array([0, 0, 1, 2, 2, 3]), np.array([0, 1, 0, 0, 1, 2]), 3)
    )
    other = Frequencies(Patients.of_pairs(np.array([2]), np.array([0, 0, 1]), np.array([0, 1, 0]), 3))
    assert agreement(real, other, "unigram", slice(0, 3)).value == pytest.approx(1 - (1 / 16 + 0 + 1 / 16) / (1 / 8))
    assert real.shares["sequential_bigram"].toarray().tolist() == [[0.5, 0, 0.5], [0.5, 0, 0.5], [0, 0, 0]]
    scores = overlaps([["a b", "c x"]], [["a b c", "d"]])
    assert [scores[name][0] for name in ("bleu_1", "bleu_2", "rouge_l")] == pytest.approx([75, 100 * 0.5**0.5, 75])
    patients, vocabulary = (
        Patients.of_pairs(np.array([1]), np.array([0]), np.array([0]), 1),
        Vocabulary(codes=[[], [], ["Lasix"]]),
    )
    assert stray_drugs({0: ["", "", "Furosemide and aspirin. Stop warfarin."]}, patients, vocabulary, 0).value == 0.5
