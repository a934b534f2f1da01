"""Decoding of text files, with detection of the encoding."""

import codecs
import logging
import warnings
from pathlib import Path

from bs4 import UnicodeDammit

DEFAULT_ENCODING = "windows-1252"
_ENCODING_ADVICE = "specify its encoding, as in encoding='windows-1251' (--encoding windows-1251)"

# decode_text raises a more specific error than the message that bs4 logs.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())


def decode_text(path: Path, content: bytes, encoding: str | None) -> tuple[str, str]:
    """Return the text and its codec. A byte-order mark has priority, and UTF-8 precedes a legacy encoding."""
    requested_codec = _get_codec_name(encoding or DEFAULT_ENCODING)
    candidate_codecs = [requested_codec] if requested_codec.startswith("utf") else ["utf-8", requested_codec]
    decoded = UnicodeDammit(content, user_encodings=candidate_codecs)
    text = decoded.unicode_markup or ""
    codec = _get_codec_name(decoded.original_encoding or requested_codec)
    bom_encoding = decoded.detector.sniffed_encoding
    expected_codecs = [_get_codec_name(bom_encoding)] if bom_encoding else candidate_codecs
    if codec not in expected_codecs or "\0" in text or (text and decoded.contains_replacement_characters):
        advice = "it may be corrupted" if bom_encoding else f"save it as CSV in UTF-8, or {_ENCODING_ADVICE}"
        raise ValueError(f"{path} is not a text file in {' or '.join(expected_codecs)}; {advice}.")
    if encoding is None and codec == requested_codec:
        warnings.warn(
            f"{path} is not Unicode, so Windows-1252 was assumed. "
            f"If its characters are decoded incorrectly, {_ENCODING_ADVICE}.",
            stacklevel=2,
        )
    return text, codec


def _get_codec_name(encoding: str) -> str:
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"Unknown encoding={encoding!r}; expected a name such as 'windows-1251'.") from None
    return codecs.lookup(encoding).name
