"""The directions that a run trains, each with its text profile, its translator and its encoder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ...corpora.mix import PLAIN
from ...data.direction import Direction
from ...decoding.open_engine import engine_for
from ...decoding.translator import Translator
from ...models.profile import TextProfile
from ...models.tokenizing.encoding import Encoder


@dataclass(frozen=True)
class Directions:
    """`named` are those of `language_pairs`. A run that has none has one direction, whose name is `PLAIN`."""

    profile: TextProfile
    named: Sequence[Direction]

    @property
    def profiles(self) -> dict[str, TextProfile]:
        """Each direction's own profile, by its name."""
        if not self.named:
            return {PLAIN: self.profile}
        return {
            each.name: replace(self.profile, source_lang=each.source, target_lang=each.target) for each in self.named
        }

    def languages(self) -> tuple[str, str]:
        """Return the source and the target languages as opus-mt's tokenizers name them, with a plus between several."""
        sources = dict.fromkeys(str(profile.source_lang) for profile in self.profiles.values())
        targets = dict.fromkeys(str(profile.target_lang) for profile in self.profiles.values())
        return "+".join(sources), "+".join(targets)

    def translators(self, network: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> dict[str, Translator]:
        return translators_for(network, tokenizer, self.profiles)

    def encoders(self, network: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> dict[str, Encoder]:
        return {name: translator.encoder for name, translator in self.translators(network, tokenizer).items()}


def translators_for(
    network: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, profiles: Mapping[str, TextProfile]
) -> dict[str, Translator]:
    engine = engine_for(network, tokenizer)
    return {name: Translator(engine, tokenizer, profile) for name, profile in profiles.items()}
