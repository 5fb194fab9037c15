"""In a very brief run, start cross-attention on the word that is likely to be translated next."""

from ..plan import Choice, Choices
from ..technique import Technique
from ..workload import Workload
from . import position_channel

# With 1,024 tokens in each, the start still led after 600 updates, and was 3% behind after 1,500.
_MOST_UPDATES = 800


def _choose(workload: Workload) -> Choices:
    has_channel = position_channel.TECHNIQUE.choose(workload) and workload.facts.given.get("position_channel", True)
    if not has_channel or workload.effective_updates > _MOST_UPDATES:
        return {}
    return {"next_word_attention": Choice(True, "a very brief run starts cross-attention on the next word")}


TECHNIQUE = Technique(
    settings=("next_word_attention",),
    needs=position_channel.TECHNIQUE.needs,
    choose=_choose,
    trial="In 400 updates of Multi30k, the validation NLL falls from 1.888 to 1.865.",
    is_shared_in_sweep=False,
)
