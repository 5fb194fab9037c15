"""Start a fresh model as a rough dictionary, which is counted from its training pairs."""

from ..facts import Needs
from ..plan import Choice
from ..technique import Technique

TECHNIQUE = Technique(
    settings=("initialization",),
    needs=Needs.FRESH_MODEL | Needs.ADAPTIVE_OPTIMIZER,
    choose=lambda _: {"initialization": Choice("lexical", "the model starts as a rough dictionary of the corpus")},
    trial="After 380 updates of Multi30k, the validation NLL is 1.924, against 2.153 with scaled random weights.",
)
