"""Marian: opus-mt, and the models that we train from scratch."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...errors import UsageError
from ...storage.files import write_json
from .family import Additions, Family, FastForward, Float16, QuickEncoder, without_rules

if TYPE_CHECKING:
    import torch
    from transformers import MarianTokenizer, PreTrainedModel

# Set in the configuration of a tokenizer whose corpus brought its own tags, so that no other is put before them.
TAGS_IN_SOURCES = "tags_in_sources"

_KEPT_SETTINGS = ("source_lang", "target_lang", "model_max_length", "clean_up_tokenization_spaces", TAGS_IN_SOURCES)
_PIECE_FILES = ("source.spm", "target.spm")
_VOCABULARY_FILE = "vocab.json"


class Marian(Family):
    """Its decoder starts from `<pad>`, which is the last token and has an embedding of zeros."""

    model_types = ("marian",)
    tokenizer_names = ("MarianTokenizer", "MarianPieces")
    tag_form = ">>{}<<"
    float16 = Float16.SAFE
    # A processor without VNNI adds pairs of products in 16 bits. Marian loses more when they overflow than by a bit.
    largest_int8 = 63

    def language_codes(self, tokenizer: MarianTokenizer) -> list[str]:
        return list(tokenizer.supported_language_codes)

    def takes_new_codes(self, tokenizer: MarianTokenizer) -> bool:
        return self.can_grow(tokenizer) and not tokenizer.init_kwargs.get(TAGS_IN_SOURCES)

    def quick_encoder(self, tokenizer: MarianTokenizer) -> QuickEncoder | None:
        has_added_tokens = len(tokenizer) != tokenizer.vocab_size
        if type(tokenizer).__name__ not in self.tokenizer_names or has_added_tokens or tokenizer.separate_vocabs:
            return None
        return _DirectEncoder(tokenizer)

    def vocabulary_content(self, tokenizer: MarianTokenizer) -> object:
        vocabularies = [tokenizer.get_vocab(), tokenizer.target_encoder if tokenizer.separate_vocabs else None]
        return [*vocabularies, *(Path(file).read_bytes() for file in tokenizer.spm_files)]

    def normalized(self, tokenizer: MarianTokenizer, text: str) -> str:
        return tokenizer.spm_target.normalize(text)

    def can_grow(self, tokenizer: MarianTokenizer) -> bool:
        return not tokenizer.separate_vocabs and tokenizer.pad_token_id == len(tokenizer) - 1

    def write_grown_tokenizer(self, tokenizer: MarianTokenizer, additions: Additions, folder: Path) -> None:
        """The new tokens go before `<pad>`, which CTranslate2 needs to be the last."""
        from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]
        from transformers import MarianTokenizer

        for name, file in zip(_PIECE_FILES, tokenizer.spm_files, strict=True):
            model = ModelProto.FromString(Path(file).read_bytes())
            scores = {piece.piece: piece.score for piece in model.pieces}
            lowest = min(scores.values())
            for character in additions.characters:
                if character not in scores:
                    model.pieces.add(piece=character, score=lowest)
            spec = model.normalizer_spec
            if spec.precompiled_charsmap and additions.verbatim:
                spec.precompiled_charsmap = without_rules(spec.precompiled_charsmap, additions.verbatim)
            (folder / name).write_bytes(model.SerializeToString())

        earlier = tokenizer.get_vocab()
        *before_pad, pad = sorted(earlier, key=earlier.get)
        tokens = dict.fromkeys([*before_pad, *additions.codes, *additions.characters, pad])
        write_json(folder / _VOCABULARY_FILE, {token: index for index, token in enumerate(tokens)})

        files = [str(folder / name) for name in (*_PIECE_FILES, _VOCABULARY_FILE)]
        settings = {name: tokenizer.init_kwargs[name] for name in _KEPT_SETTINGS if name in tokenizer.init_kwargs}
        MarianTokenizer(*files, **settings).save_pretrained(folder)

    def make_room(self, model: PreTrainedModel, tokenizer: MarianTokenizer) -> None:
        import torch

        from ..token_tables import resize_tables

        if not self.has_one_vocabulary(model):
            return
        if model.config.pad_token_id < tokenizer.pad_token_id == len(tokenizer) - 1:
            resize_tables(model, len(tokenizer))
            model.config.decoder_vocab_size = len(tokenizer)
            with torch.no_grad():
                _move_pad(model, tokenizer.pad_token_id)
        else:
            super().make_room(model, tokenizer)

    def has_one_vocabulary(self, model: PreTrainedModel) -> bool:
        config = model.config
        return config.share_encoder_decoder_embeddings or config.decoder_vocab_size == config.vocab_size

    def fast_forward(self, model: PreTrainedModel) -> FastForward | None:
        from .. import fast_marian

        return fast_marian.forward if fast_marian.supports_model(model) else None

    @contextmanager
    def while_training(self, model: torch.nn.Module, is_sharded_otherwise: bool) -> Iterator[None]:
        """Freeze the sinusoids, and hold a zero `<pad>` embedding at zero.

        Loading makes the sinusoids trainable, but saving drops them with what they learned. The tied output layer
        gives `<pad>` a gradient, but CTranslate2 starts from zeros whatever the row holds.
        """
        from transformers.models.marian.modeling_marian import MarianDecoder, MarianEncoder

        from ...runtime.sharding import whole, withhold_gradient

        pad_rows = {}
        for half in (module for module in model.modules() if isinstance(module, MarianEncoder | MarianDecoder)):
            half.embed_positions.requires_grad_(False)
            table = half.embed_tokens.weight
            is_trained = table.is_leaf and table.requires_grad and not is_sharded_otherwise
            if is_trained and half.padding_idx is not None and not whole(table)[half.padding_idx].any():
                pad_rows[table] = half.padding_idx

        hooks = [withhold_gradient(table, 0, [row]) for table, row in pad_rows.items()]
        try:
            yield
        finally:
            for hook in hooks:
                hook.remove()

    def prepare_export(self, model: PreTrainedModel, tokenizer: MarianTokenizer) -> MarianTokenizer:
        config = model.config
        if getattr(tokenizer, "separate_vocabs", False):
            raise UsageError("This model has a vocabulary for each side, and CTranslate2's converter reads only one.")
        if config.encoder_attention_heads != config.decoder_attention_heads:
            raise UsageError("CTranslate2 needs as many attention heads in the decoder as in the encoder.")
        start = model.get_decoder().embed_tokens.weight[config.pad_token_id]
        if config.pad_token_id != config.vocab_size - 1 or start.any():
            raise UsageError(
                "CTranslate2 needs Marian's <pad> embedding to be the last and all zeros, and this model's is not, so "
                "its translations would change. Models that hf_clr trains keep it so."
            )
        return tokenizer

    def tokens_dropped_in_export(self, model: PreTrainedModel) -> list[int]:
        return [model.config.pad_token_id]


def _move_pad(model: PreTrainedModel, pad: int) -> None:
    """Give `<pad>` another id, in the weights and in every setting that names it."""
    old_pad = model.config.pad_token_id
    for half in (model.get_encoder(), model.get_decoder()):
        half.embed_tokens.weight[pad] = half.embed_tokens.weight[old_pad]
        half.embed_tokens.padding_idx = pad
        half.padding_idx = pad
    model.lm_head.weight[pad] = model.lm_head.weight[old_pad]
    model.final_logits_bias[0, pad] = model.final_logits_bias[0, old_pad]
    model.final_logits_bias[0, old_pad] = 0

    generation = model.generation_config
    for config in (model.config, generation):
        config.pad_token_id = pad
        config.decoder_start_token_id = pad
    if generation.suppress_tokens:
        generation.suppress_tokens = [pad if token == old_pad else token for token in generation.suppress_tokens]
    if generation.bad_words_ids:
        generation.bad_words_ids = [[pad] if tokens == [old_pad] else tokens for tokens in generation.bad_words_ids]


class _DirectEncoder:
    """Asks SentencePiece for a whole batch, since the tokenizer is slow Python. A `</s>` in a sentence stays text."""

    def __init__(self, tokenizer: MarianTokenizer) -> None:
        self._tokenizer = tokenizer
        self._controls = {tokenizer.eos_token_id, tokenizer.pad_token_id}
        self._id_maps: dict[bool, np.ndarray] = {}

    def __call__(self, texts: list[str], is_target: bool) -> list[list[int]]:
        tokenizer = self._tokenizer
        to_ids = tokenizer.convert_tokens_to_ids
        pieces = tokenizer.spm_target if is_target else tokenizer.spm_source
        if is_target not in self._id_maps:
            self._id_maps[is_target] = np.array(to_ids(pieces.id_to_piece([*range(len(pieces))])))
        id_map = self._id_maps[is_target]
        unknown = pieces.unk_id()
        end = [tokenizer.eos_token_id]

        tags, rests = zip(*map(tokenizer.remove_language_code, texts), strict=True)
        rows = []
        for tag, rest, ids in zip(tags, rests, pieces.encode(list(rests)), strict=True):
            if unknown in ids:  # The vocabulary may know what the pieces do not.
                found = to_ids(pieces.encode(rest, out_type=str))
                row = [tokenizer.unk_token_id if token in self._controls else token for token in found]
            else:
                row = id_map[ids].tolist()
            rows.append(to_ids(tag) + row + end if tag else row + end)
        return rows
