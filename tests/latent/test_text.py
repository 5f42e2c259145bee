import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from rawmed.codecs.latent.grammar import Grammar
from rawmed.codecs.latent.serialiser import parse, serialise, texts_to_learn
from rawmed.codecs.latent.tokenizer import named_tokenizer, train_tokenizer
from rawmed.codecs.latent.vocabulary import END, PAD, Kind, Vocabulary, spell_number
from rawmed.cohort.layout import Column, Role, Table
from rawmed.tables.constraints import Constraints, Repairer, TextEvent, Verdict

TABLE = Table(
    name="lab",
    item="item",
    columns=[
        Column(name=name, sql_type="VARCHAR", role=Role.GENERATED, kind=kind, scored_as_number=name == "result")
        for name, kind in [("item", "category"), ("result", "mixed"), ("result_unit", "category")]
    ],
)
ROWS = [
    ("Glucose", "95", "mg/dL"),
    ("Glucose", "140.5", "mg/dL"),
    ("pH", "7.3", None),
    ("pH", "7.45", None),
    ("Troponin  T", "<0.01", "ng/mL"),
    (None, "-2", None),
]
texts = st.text(min_size=1, max_size=12)
numbers = st.decimals(-1000, 1000, places=2).map(str)


def arrow(rows):
    return pa.table(
        [pa.array(cells, pa.string()) for cells in zip(*rows, strict=True)], ["item", "result", "result_unit"]
    )


def vocabulary_of(rows, tokenizer=None):
    learnt = list(texts_to_learn(TABLE, arrow(rows)))
    return Vocabulary(tokenizer or train_tokenizer([text for _, text in learnt]), learnt)


def parsed(vocabulary, tokens):
    return parse(vocabulary, tokens, [vocabulary.kinds[token] for token in tokens])


def repairer(rows=ROWS):
    return Repairer(Constraints.learn([TABLE], {"lab": arrow(rows)}))


@pytest.fixture(scope="module")
def uncased(tmp_path_factory):
    """A Hugging Face tokenizer that loses case and spacing, as the paper's does."""
    from transformers import PreTrainedTokenizerFast

    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    words = [text for _, text in texts_to_learn(TABLE, arrow(ROWS))]
    tokenizer.train_from_iterator(words, trainers.WordPieceTrainer(vocab_size=50, special_tokens=["[UNK]"]))
    folder = tmp_path_factory.mktemp("tokenizer")
    PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    return named_tokenizer(str(folder))


@given(
    st.lists(
        st.tuples(st.none() | texts, st.none() | texts | numbers, st.none() | texts | numbers), min_size=1, max_size=8
    )
)
def test_any_event_survives_serialisation(rows):
    vocabulary = vocabulary_of(rows)
    for row, tokens in zip(rows, serialise(vocabulary, TABLE, arrow(rows), 64).tokens.tolist(), strict=True):
        assert repairer(rows).repair(parsed(vocabulary, tokens)) == (Verdict.VALID, 0, row)


def test_a_named_tokenizer_gives_back_the_sources_spelling(uncased):
    vocabulary = vocabulary_of(ROWS, uncased)
    assert len(vocabulary.tokens(Kind.VALUE, "mg/dL")) > 1
    tokens = serialise(vocabulary, TABLE, arrow(ROWS), 64).tokens.tolist()
    assert [repairer().repair(parsed(vocabulary, event)).cells for event in tokens] == ROWS


def test_digit_places():
    places = spell_number("-120.45")[1]
    assert places == [1, 5, 4, 3, 2, 13, 14]
    assert spell_number("7")[1] == [places[3]]


def test_pairs_that_do_not_fit_are_left_out_whole():
    vocabulary = vocabulary_of(ROWS)
    events = serialise(vocabulary, TABLE, arrow(ROWS[1:2]), 8)
    assert events.full_lengths.tolist() == [12]
    assert events.tokens[0, 5:].tolist() == [END, PAD, PAD]
    assert parsed(vocabulary, events.tokens[0].tolist()) == ("lab", [("item", "Glucose"), ("result_unit", "mg/dL")])


@pytest.mark.parametrize("named", [False, True])
def test_the_grammar_passes_real_events_and_spells_no_illegal_one(named, uncased):
    vocabulary = vocabulary_of(ROWS, uncased if named else None)
    grammar = Grammar(vocabulary, Constraints.learn([TABLE], {"lab": arrow(ROWS)}))
    real = torch.from_numpy(serialise(vocabulary, TABLE, arrow(ROWS), 64).tokens).long()
    assert torch.equal(grammar.decode(torch.nn.functional.one_hot(real, len(vocabulary)).float(), lambda x: x), real)
    torch.manual_seed(0)
    events = [
        parsed(vocabulary, tokens)
        for tokens in grammar.decode(torch.randn(200, 200, len(vocabulary)), lambda x: x).tolist()
    ]
    shapes = {(dict(event.pairs).get("item"), *(name for name, _ in event.pairs)) for event in events}
    full = ("item", "result_unit", "result")
    assert shapes == {("Glucose", *full), ("Troponin  T", *full), ("pH", "item", "result"), (None, "result")}


@pytest.mark.parametrize(
    ("pairs", "cells"),
    [
        ({"itm": "Glucose", "result": "100", "result_unit": "mg/dL"}, ("Glucose", "100", "mg/dL")),
        ({"item": "Glucse", "result": "1x00", "result_unit": "mg/dl"}, ("Glucose", "100", "mg/dL")),
        ({"item": "pH", "result": "07..4"}, ("pH", "7.4", None)),
        ({"item": "Glucose", "result": "141", "result_unit": "mg/dL"}, ()),
        ({"item": "pH", "result": "100"}, ()),
        ({"item": "pH", "result": "7.4", "result_unit": "mg/dL"}, ()),
        ({"item": "Glucose", "result": "100"}, ()),
        ({"item": "Bilirubin", "result": "100"}, ()),
    ],
)
def test_an_event_is_repaired_or_refused(pairs, cells):
    row = repairer().repair(TextEvent("lab", list(pairs.items())))
    assert (row.verdict, row.cells) == (Verdict.REPAIRED if cells else Verdict.INVALID, cells)


def test_malformed_text_is_refused():
    vocabulary = vocabulary_of(ROWS)
    tokens = serialise(vocabulary, TABLE, arrow(ROWS), 16).tokens[0].tolist()
    for broken in (tokens[1:], tokens[:4], [*tokens[:2], END]):
        assert repairer().repair(parsed(vocabulary, broken)).verdict == Verdict.INVALID
