"""The pretrained model that a run starts from: whether it fits, what it lacks, and that a checkpoint is of it."""

from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from ...errors import TrainingError, UsageError
from ...models.adapters import merge_adapters
from ...models.loading import load_tokenizer
from ...models.weights import weights_fingerprint
from ...runs.protocol import Pretrained
from ...storage.files import write_json
from ...storage.manifest import BASE_FILE
from ...trainer.auto_rule import least_memory
from ...trainer.situation import Device, Network
from .corpus.mix import Mix
from .models.language_codes import missing_codes, related_code
from .models.new_rows import NewRows
from .models.new_tokens import add_embeddings, with_characters, with_codes
from .models.pretrained import load_model, outline, require_base
from .models.profile import TextProfile
from .settings import ModelSettings

# A weight, its gradient and one number of any optimizer's.
_LEAST_BYTES = 12


class Base(TrainerCallback):
    """As a callback, it notes the model in each checkpoint, which is then resumed only on that one.

    Attributes:
        fingerprint: That of its weights, as they were loaded.
        new_tokens: Those that it did not have.
    """

    def __init__(self, settings: ModelSettings, profile: TextProfile) -> None:
        self.name, self._settings, self._profile = str(settings.model_name_or_path), settings, profile
        self.fingerprint, self.new_tokens = "", list[int]()

    def load(self, device: Device, may_choose_lora: bool) -> Pretrained:
        """What is refused is refused before the weights are fetched."""
        network = Network.of(outline(self.name))
        if (needed := least_memory(network, device)) > device.memory:
            raise UsageError(
                f"{self.name} has {network.weights / 1e9:.2g} billion weights, and needs about {needed / 1e9:,.0f} GB "
                f"even with LoRA. This device has {device.memory / 1e9:.0f} GB, which takes a model of up to about "
                f"{network.weights * device.memory / needed / 1e9:.2g} billion."
            )
        if not (may_choose_lora or self._settings.lora_rank) and _LEAST_BYTES * network.weights > device.memory:
            raise UsageError(
                f"Training all of {self.name} does not fit in {device.memory / 1e9:.0f} GB. Give --lora_rank 16."
            )
        tokenizer = load_tokenizer(self.name)
        self._related(tokenizer)
        return Pretrained(load_model(self.name, self._settings.dropout), tokenizer)

    def lacks_languages(self, tokenizer: Any) -> bool:
        return bool(missing_codes(tokenizer, self._profile))

    def extend(self, pretrained: Pretrained, data: Mix, stored: Any | None) -> Any:
        """Give the network rows for the corpus's new tokens, and return the tokenizer that has them.

        Trained weights go on with the vocabulary that was `stored` beside them.
        """
        network, own = pretrained
        self.fingerprint, codes = weights_fingerprint(network), missing_codes(own, self._profile)
        if stored is None:
            batches = (batch for corpus in data.directions.values() for batch in corpus.prepared("train"))
            tokenizer = with_characters(with_codes(own, codes), batches)
        else:
            tokenizer = stored
        earlier = own.get_vocab()
        self.new_tokens = sorted(index for token, index in tokenizer.get_vocab().items() if token not in earlier)
        if self.new_tokens:
            related, ids = self._related(own), tokenizer.convert_tokens_to_ids
            add_embeddings(network, tokenizer, self.new_tokens, {ids(code): ids(related) for code in codes if related})
        return tokenizer

    def new_rows(self, network: Any) -> NewRows | None:
        """Return the callback that gives the new tokens a rate of their own, if there are any."""
        return NewRows(network, self.new_tokens) if self.new_tokens else None

    def merge(self, adapted: Any, run: Path) -> None:
        """Merge the trained adapters into their base. If that would change the model, they are kept as they are."""
        try:
            merge_adapters(adapted, self.new_tokens)
        except TrainingError as error:
            message = f"{error} No model was saved. PEFT can load the adapters from the checkpoints in {run}."
            raise TrainingError(message) from None

    def save_to(self, checkpoint: Path, args: Any) -> None:
        if args.should_save:
            write_json(checkpoint / BASE_FILE, {"weights": self.fingerprint})

    def load_from(self, checkpoint: Path, args: Any) -> None:
        require_base(checkpoint, self.name, self.fingerprint)

    def _related(self, tokenizer: Any) -> str | None:
        language = self._settings.related_lang
        if not self.lacks_languages(tokenizer) and language and not self._settings.continue_from:
            raise UsageError("related_lang cannot apply: the model needs no new code for these languages.")
        return related_code(tokenizer, language) if language else None
