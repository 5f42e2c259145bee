"""The tokenizer for names and text cells. Numbers never reach it: they are spelt digit by digit."""

__lazy_modules__ = ["tokenizers"]

from tokenizers import Tokenizer, decoders, models, trainers

from rawmed.errors import RawmedError

_MAX_PIECES = 16384


def train_tokenizer(texts: list[str]) -> Tokenizer:
    """Byte-pair merges with no normalising or splitting: case and spacing survive, and most texts are one token."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.decoder = decoders.Fuse()
    tokenizer.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=_MAX_PIECES, show_progress=False))
    return tokenizer


def named_tokenizer(name: str) -> Tokenizer:
    """A Hugging Face tokenizer, from the hub or a folder."""
    try:
        from transformers import AutoTokenizer
    except ImportError:
        raise RawmedError('codec.tokenizer needs transformers: pip install "rawmed[huggingface]".') from None
    try:
        tokenizer: Tokenizer = AutoTokenizer.from_pretrained(name).backend_tokenizer
    except (OSError, ValueError, AttributeError) as error:
        raise RawmedError(
            f"Could not load codec.tokenizer '{name}' ({type(error).__name__}). "
            "Check the name, or on an offline machine give a folder that holds it."
        ) from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer
