"""The pretrained BART, from the hub or a folder."""

from pathlib import Path
from typing import Any

from rawmed.errors import RawmedError

BACKBONE = "backbone"  # its folder, inside the codec's


def load_backbone(source: str | Path) -> tuple[Any, Any]:
    """The model and its tokenizer."""
    try:
        from transformers import AutoConfig, AutoTokenizer, BartForConditionalGeneration
        from transformers.utils import logging
    except ImportError:
        raise RawmedError('Reports need transformers: pip install "rawmed[huggingface]".') from None
    logging.disable_progress_bar()
    try:
        if (kind := AutoConfig.from_pretrained(source).model_type) != "bart":
            raise RawmedError(
                f"reports.backbone '{source}' is a {kind} model. Name a BART, such as facebook/bart-base."
            )
        return BartForConditionalGeneration.from_pretrained(source).float().eval(), AutoTokenizer.from_pretrained(
            source
        )
    except (OSError, ValueError) as error:
        raise RawmedError(
            f"Could not load reports.backbone '{source}' ({type(error).__name__}). Check the name, or on an offline "
            "machine give a folder that holds it. To do without reports, set notes=none."
        ) from None
