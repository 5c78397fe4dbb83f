"""Text to tokens, and tokens to bytes: from a ``tokenizer.json``, or from a GGUF header."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gguf import TokenType
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from kvloom.spec.errors import InputError
from kvloom.spec.files.outputs import note_input
from kvloom.spec.files.text import quote

_SPACE = "▁"
"""SentencePiece's."""
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTES = {chr(byte): byte for byte in _VISIBLE} | {
    chr(256 + n): byte for n, byte in enumerate(sorted({*range(256)} - {*_VISIBLE}))
}
"""The letter in which a byte-level vocabulary writes each byte."""
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,DIGITS}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_DIGITS: dict[str, int] = dict.fromkeys(("llama3", "llama-v3", "llama-bpe"), 3)
_DIGITS |= dict.fromkeys(("qwen2", "deepseek-r1-qwen"), 1)
"""By GGUF's name for a way to cut text into ``_WORDS``: the most digits in one."""


class Vocabulary:
    """``first`` are the tokens that start every prompt, besides the tokenizer's own."""

    def __init__(self, tokenizer: Tokenizer, first: Sequence[int] = (), refusal: str = "") -> None:
        self.tokenizer, self.first, self.refusal = tokenizer, first, refusal
        self.added = tokenizer.get_added_tokens_decoder()
        self.is_byte_level = "ByteLevel" in repr(tokenizer.decoder)
        tokenizer.no_truncation()
        tokenizer.no_padding()

    def encode(self, text: str) -> list[int]:
        if self.refusal:
            raise InputError(f"{self.refusal}; give the prompt's tokens with --prompt-ids")
        try:
            text.encode()
        except UnicodeError:
            raise InputError("the prompt is not valid UTF-8; convert it") from None
        return [*self.first, *self.tokenizer.encode(text).ids]

    def piece(self, token: int) -> bytes:
        """What it adds to a text, which may be part of a letter. A special token adds nothing."""
        if added := self.added.get(token):
            return b"" if added.special else added.content.encode()
        word = self.tokenizer.id_to_token(token) or ""
        if self.is_byte_level and _BYTES.keys() >= set(word):
            return bytes(_BYTES[letter] for letter in word)
        if byte := re.fullmatch(r"<0x([0-9A-F]{2})>", word):
            return bytes.fromhex(byte[1])
        return word.replace(_SPACE, " ").encode()


def read_vocabulary(path: Path) -> Vocabulary | None:
    if not path.exists():
        return None
    note_input(path)
    try:
        return Vocabulary(Tokenizer.from_file(str(path)))
    except Exception as error:  # The library raises nothing narrower.
        raise InputError(f"{path} is not a tokenizer: {error}") from None


def gguf_vocabulary(metadata: Mapping[str, Any], source: Path) -> Vocabulary | None:
    stated = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
    words, kind, cut = stated.get("tokens"), stated.get("model"), stated.get("pre", "gpt-2")
    if not words or kind not in ("gpt2", "llama"):
        return None
    try:
        numbers = {word: number for number, word in enumerate(words)}
        tokenizer = (_byte_level if kind == "gpt2" else _sentence_piece)(numbers, stated)
        special = (TokenType.CONTROL, TokenType.UNKNOWN)
        tokenizer.add_tokens(
            [
                AddedToken(word, special=of in special, normalized=False)
                for word, of in zip(words, stated.get("token_type", ()), strict=False)
                if of in (*special, TokenType.USER_DEFINED)
            ]
        )
        starts = stated.get("add_bos_token", kind == "llama" or _DIGITS.get(cut) == 3)
        first = [stated.get("bos_token_id", 1)] * bool(starts)
    except Exception as error:  # Likewise.
        raise InputError(f"{source} has a tokenizer that cannot be read: {error!r}") from None
    is_known = kind == "llama" or cut in (*_DIGITS, "gpt-2", "smollm")
    refusal = f"{source} cuts text into words by the rule {quote(cut)}, which kvloom does not know"
    return Vocabulary(tokenizer, first, "" if is_known else refusal)


def _byte_level(numbers: dict[str, int], stated: Mapping[str, Any]) -> Tokenizer:
    merges, cut = [tuple(pair.split(" ")) for pair in stated.get("merges", ())], stated.get("pre")
    digits = _DIGITS.get(str(cut))
    tokenizer: Any = Tokenizer(models.BPE(numbers, merges, ignore_merges=digits == 3))
    steps: list[Any] = [pre_tokenizers.Digits(individual_digits=True)] * (cut == "smollm")
    if digits:
        steps = [pre_tokenizers.Split(Regex(_WORDS.replace("DIGITS", str(digits))), "isolated")]
    steps.append(pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not digits))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _sentence_piece(numbers: dict[str, int], stated: Mapping[str, Any]) -> Tokenizer:
    """Any two words that make a third may merge, those with the best-scored result first."""
    scores = stated.get("scores") or [0] * len(stated["tokens"])
    merges = [
        (word[:at], word[at:])
        for word in sorted(numbers, key=lambda word: -scores[numbers[word]])
        for at in range(1, len(word))
        if word[:at] in numbers and word[at:] in numbers
    ]
    tokenizer: Any = Tokenizer(models.BPE(numbers, merges, byte_fallback=True))
    steps: list[Any] = [normalizers.Prepend(_SPACE)] * bool(stated.get("add_space_prefix", True))
    tokenizer.normalizer = normalizers.Sequence([*steps, normalizers.Replace(" ", _SPACE)])
    return tokenizer
