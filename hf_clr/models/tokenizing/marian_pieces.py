"""As much of Marian's tokenizer as translating needs, since importing transformers takes most of an export's start."""

from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceProcessor

from ...storage.files import read_json

_SPECIAL_TOKENS = {"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}
_UNUSUAL_SETTINGS = ("separate_vocabs", "sp_model_kwargs", "clean_up_tokenization_spaces")


def is_plain_marian(settings: dict[str, Any]) -> bool:
    """Return whether `MarianPieces` can stand in for the tokenizer that has this tokenizer_config.json."""
    added = [token["content"] for token in settings.get("added_tokens_decoder", {}).values()]
    return (
        settings.get("tokenizer_class") == "MarianTokenizer"
        and _SPECIAL_TOKENS.items() <= settings.items()
        and sorted(added) == sorted(_SPECIAL_TOKENS.values())
        and not any(map(settings.get, _UNUSUAL_SETTINGS))
    )


class MarianPieces:
    """A vocabulary and its SentencePiece models, under the names that `MarianTokenizer` gives them.

    It cannot be called on text. The family's quick encoder does that, from these parts.
    """

    separate_vocabs = False
    special_tokens_map = _SPECIAL_TOKENS
    eos_token = _SPECIAL_TOKENS["eos_token"]

    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        self.init_kwargs = settings
        self.source_lang = settings.get("source_lang")
        self.spm_source = SentencePieceProcessor(str(folder / "source.spm"))
        self.spm_target = SentencePieceProcessor(str(folder / "target.spm"))
        self._ids: dict[str, int] = read_json(folder / "vocab.json")
        self._tokens = {index: token for token, index in self._ids.items()}
        self.vocab_size = len(self._ids)
        self.supported_language_codes = [each for each in self._ids if each.startswith(">>") and each.endswith("<<")]
        self.eos_token_id = self._ids[_SPECIAL_TOKENS["eos_token"]]
        self.unk_token_id = self._ids[_SPECIAL_TOKENS["unk_token"]]
        self.pad_token_id = self._ids[_SPECIAL_TOKENS["pad_token"]]
        self.all_special_ids = [self.eos_token_id, self.unk_token_id, self.pad_token_id]

    def __len__(self) -> int:
        return self.vocab_size

    def convert_tokens_to_ids(self, tokens: str | list[str]) -> int | list[int]:
        if isinstance(tokens, str):
            return self._ids.get(tokens, self.unk_token_id)
        return [self._ids.get(token, self.unk_token_id) for token in tokens]

    def convert_ids_to_tokens(self, ids: int | list[int]) -> str | list[str]:
        return self._tokens[ids] if isinstance(ids, int) else [self._tokens[index] for index in ids]

    def remove_language_code(self, text: str) -> tuple[list[str], str]:
        tag, closing, rest = text.partition("<<")
        return ([tag + closing], rest) if closing and text.startswith(">>") else ([], text)

    def batch_decode(self, rows: list[list[int]]) -> list[str]:
        """Return the text of rows that have no special token. A piece that only the target has keeps its space mark."""
        texts = (self.spm_source.decode_pieces(self.convert_ids_to_tokens(row)) for row in rows)
        return [text.replace("\u2581", " ").strip() for text in texts]
