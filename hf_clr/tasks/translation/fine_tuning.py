"""A run that starts from a pretrained model: whether that fits, what it lacks, and its adapters."""

from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from transformers import PreTrainedTokenizerBase, TrainerCallback, TrainingArguments

from ...auto.plan import RecipePlan
from ...corpora.mix import Mix
from ...errors import TrainingError, UsageError, require_extra
from ...models.adapters import add_lora, merge_in_precision
from ...models.half_weights import half_type
from ...models.loading import load_tokenizer
from ...models.pretrained import load_to_compute_in_float32, require_base
from ...models.tokenizing.encoding import Encoder
from ...models.tokenizing.language_codes import missing_codes, related_code, require_tags
from ...models.tokenizing.new_tokens import add_embeddings, with_characters, with_codes
from ...models.weights import weights_fingerprints
from ...runs.protocol import Pretrained
from ...runtime.sharding import asks_for_fsdp
from ...storage.files import write_json
from ...storage.manifest import BASE_FILE
from ...trainer.arguments import CLRArgumentsMixin
from ...trainer.counting import Rows
from .choosing import choose_fine_tuning, sample_of_rows
from .directions import Directions
from .fitting import Fit, choose_fit, require_room_for_batch
from .settings import ModelSettings
from .start import StartingModel

# Each may take gigabytes. The best weights are kept beside them.
_CHECKPOINTS_KEPT = 2


class FineTuning:
    """Implements `start.Start`. `may_choose_lora` says that the plan is yet to be made."""

    def __init__(
        self, settings: ModelSettings, args: CLRArgumentsMixin, directions: Directions, may_choose_lora: bool
    ) -> None:
        if settings.lora_rank:
            require_extra("peft", "lora", "lora_rank")
        if args.initialization != "stock" or args.position_channel:
            unused = "position_channel" if args.position_channel else "initialization"
            raise UsageError(f"{unused} cannot apply: model_name_or_path brings its own weights.")
        self._name = str(settings.model_name_or_path)
        self._settings = settings
        self._args = args
        self._directions = directions
        self._may_choose_lora = may_choose_lora

    @staticmethod
    def defaults(given: Mapping[str, Any]) -> dict[str, Any]:
        return {"save_total_limit": _CHECKPOINTS_KEPT}

    def load(self) -> Pretrained:
        """Load the model. Whatever can be refused without its weights is refused before they are fetched."""
        dtype = self._fit.dtype
        tokenizer = load_tokenizer(self._name)
        self._related_code(tokenizer)
        device = None if asks_for_fsdp(self._args) else self._args.device  # FSDP moves only each process's part.
        network = load_to_compute_in_float32(self._name, dtype, device, self._args.dropout)
        if network.config.is_encoder_decoder:
            require_tags(tokenizer, self._directions.named)
        else:
            self._refuse_what_needs_an_encoder()
        if not self._missing_codes(tokenizer):
            self._directions.translators(network, tokenizer)  # They refuse a code or a prefix that does not suit it.
        return Pretrained(network, tokenizer)

    def choose(self, data: Mix, pretrained: Pretrained | None, given: Mapping[str, Any]) -> RecipePlan:
        assert pretrained
        network, tokenizer = pretrained
        lacks_codes = bool(self._missing_codes(tokenizer))
        if lacks_codes:  # Until it has gained them, its pairs are measured without.
            encoders = dict.fromkeys(data.directions, Encoder(tokenizer))
        else:
            encoders = self._directions.encoders(network, tokenizer)
        return choose_fine_tuning(data, self._args, given, network, encoders, lacks_codes, self._fit)

    def build(self, data: Mix, pretrained: Pretrained | None, stored: PreTrainedTokenizerBase | None) -> StartingModel:
        """The network gains rows for the corpus's new tokens. Trained weights keep the tokenizer that they had."""
        assert pretrained
        network, own = pretrained
        record = BaseRecord(self._name, weights_fingerprints(network))
        rank = self._settings.lora_rank
        if not rank:  # A sweep's plan may train all the weights of a model that was loaded for LoRA.
            network.float()
        dtype = half_type(network)
        codes = self._missing_codes(own)
        if stored is not None:
            tokenizer = stored
        elif self._args.resume_from_checkpoint:
            tokenizer = own
        else:
            batches = (batch for corpus in data.directions.values() for batch in corpus.prepared("train"))
            tokenizer = with_characters(with_codes(own, codes), batches)

        earlier = own.get_vocab()
        new_tokens = sorted(index for token, index in tokenizer.get_vocab().items() if token not in earlier)
        if new_tokens:
            related = self._related_code(own)
            id_of = tokenizer.convert_tokens_to_ids
            starts = {id_of(code): id_of(related) for code in codes} if related else {}
            add_embeddings(network, tokenizer, new_tokens, starts)

        trainable = add_lora(network, rank, new_tokens) if rank else network
        if not (self._may_choose_lora or self._args.auto_find_batch_size):  # Else the batch is made to fit.
            rows = partial(self._sample_of_rows, data, Pretrained(network, tokenizer))
            require_room_for_batch(self._name, trainable, self._args, rows)
        return StartingModel(network, trainable, tokenizer, new_tokens=new_tokens, callbacks=[record], half_type=dtype)

    def finish(self, model: StartingModel, run: Path) -> None:
        """Merge any adapters into their base. If that would change the model, they are kept as they are."""
        if not self._settings.lora_rank:
            return
        try:
            merge_in_precision(model.trainable, model.half_type, model.sample, model.new_tokens)
        except TrainingError as error:
            message = f"{error} No model was saved. PEFT can load the adapters from the checkpoints in {run}."
            raise TrainingError(message) from None

    @cached_property
    def _fit(self) -> Fit:
        return choose_fit(self._name, self._args, self._settings.lora_rank, self._may_choose_lora)

    def _sample_of_rows(self, data: Mix, model: Pretrained) -> tuple[Rows, int]:
        return sample_of_rows(data, model.network, self._directions.encoders(*model))

    def _refuse_what_needs_an_encoder(self) -> None:
        settings = {
            "subword_dropout": self._args.subword_dropout,
            "joined_share": self._args.joined_share,
            "swapped_share": self._args.swapped_share,
            # A ban on repeats would count the prompt, and so forbid copying a name.
            "no_repeat_ngram_size": self._settings.no_repeat_ngram_size,
            "tune_decoding": self._args.tune_decoding,
        }
        for name, value in settings.items():
            if value:
                raise UsageError(f"{name} is for sequence-to-sequence models.")

    def _missing_codes(self, tokenizer: PreTrainedTokenizerBase) -> list[str]:
        return missing_codes(tokenizer, self._directions.profile)

    def _related_code(self, tokenizer: PreTrainedTokenizerBase) -> str | None:
        language = self._settings.related_lang
        if not language:
            return None
        if not (self._missing_codes(tokenizer) or self._settings.continue_from):
            raise UsageError("related_lang cannot apply: the model needs no new code for these languages.")
        return related_code(tokenizer, language)


class BaseRecord(TrainerCallback):
    """Notes in each checkpoint which weights the run began from, so that it is resumed only on those."""

    def __init__(self, name: str, fingerprints: Mapping[str, str]) -> None:
        self._name = name
        self._fingerprints = dict(fingerprints)

    def save_to(self, checkpoint: Path, args: TrainingArguments) -> None:
        if args.should_save:
            write_json(checkpoint / BASE_FILE, self._fingerprints)

    def load_from(self, checkpoint: Path, args: TrainingArguments) -> None:
        require_base(checkpoint, self._name, self._fingerprints)
