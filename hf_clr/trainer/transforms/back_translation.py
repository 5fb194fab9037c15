"""Train on monolingual text, for which the model itself writes the sources (Sennrich et al. 2016).

A run has three stages. In the first, the model learns the real pairs in both directions. In the second, a share of its
updates are on back-translated lines. These are translated a pool at a time, with the weights as they then are. So the
sources improve as the run goes on, and a line is translated only if it is trained on. The last stage has only real
pairs.

A weak model writes poor sources, which would teach it to stray from any source. So each begins with a tag (Caswell et
al. 2019). The tag is the end token, since every vocabulary has one and no real source begins with it.
"""

import math
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

import numpy as np
from transformers import PreTrainedModel

from ..._upstream import without_autocast
from ...auto.back_translating import FIRST_STAGE, LAST_STAGE
from ...corpora.monolingual import MonolingualText
from ...decoding.generation import with_settings
from ...decoding.hypotheses import Search, search
from ...decoding.open_engine import engine_for
from ...errors import TrainingError
from ...models.kinds import max_positions
from ...runtime.processes import preserved_rng
from ...storage.manifest import BACK_TRANSLATION_FILE
from ..host import Host
from ..token_batches import SIDES, TokenBatchSampler

# In the second stage, one in so many real updates keeps up the reverse direction.
_REVERSED_EVERY = 3
# Decoding is efficient only on many lines at once. A pool holds about this many batches for each process.
_POOL_BATCHES = 32
_LINES_AT_A_TIME = 64

Row = dict[str, list[int]]


class Update(Enum):
    REAL = auto()
    REVERSED = auto()
    BACK_TRANSLATED = auto()


def kind_of_update(step: int, total_steps: int, share: float) -> Update:
    """Say what an update trains on. `share` is that of back-translated updates in the second stage.

    >>> [kind_of_update(step, 10, 0.5).name for step in (0, 1, 4, 5, 6, 9)]
    ['REAL', 'REVERSED', 'REVERSED', 'BACK_TRANSLATED', 'REAL', 'REAL']
    """
    if step < FIRST_STAGE * total_steps:
        return Update.REVERSED if step % 2 else Update.REAL
    if step >= (1 - LAST_STAGE) * total_steps:
        return Update.REAL
    earlier = math.floor(step * share)
    if math.floor((step + 1) * share) > earlier:
        return Update.BACK_TRANSLATED
    return Update.REAL if (step - earlier + 1) % _REVERSED_EVERY else Update.REVERSED


class BackTranslation:
    """The pool of one attempt at a run. Each checkpoint holds what is left of it, so that a run resumes exactly.

    Args:
        text: The lines.
        budget: The tokens in one process's batch.
        with_room: Turns rows' lengths into the lengths to batch by.
        length_ratio: The real pairs' source tokens for each target token.
    """

    state_file = BACK_TRANSLATION_FILE

    def __init__(
        self, text: MonolingualText, budget: int, with_room: Callable[[np.ndarray], np.ndarray], length_ratio: float
    ) -> None:
        self._length_ratio = length_ratio
        self._lines = text.open()
        self._budget = budget
        self._with_room = with_room
        self._drawn = 0
        # The batches of all the processes, in turn.
        self._batches: list[list[Row]] = []

    def next_rows(self, trainer: Host) -> list[Row]:
        """Return this process's next batch. All processes must call this together."""
        processes = trainer.args.world_size
        if not self._batches:
            with trainer.whole_model() as model:
                self._batches = self._batched(trainer, self._translate(trainer, model, self._draw(trainer)))
        rows = self._batches[trainer.args.process_index]
        del self._batches[:processes]
        return rows

    def state_dict(self) -> dict[str, Any]:
        return {"drawn": self._drawn, "batches": self._batches}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._drawn = state["drawn"]
        self._batches = state["batches"]

    def _draw(self, trainer: Host) -> list[list[int]]:
        """Return the token ids of a pool's lines. Each pass over the text has an order of its own."""
        count = len(self._lines)
        passes, start = divmod(self._drawn, count)
        order = np.random.default_rng([trainer.args.seed, passes]).permutation(count)
        longest = min(max_positions(trainer.model.config), self._budget)
        room = _POOL_BATCHES * trainer.args.world_size * self._budget
        targets: list[list[int]] = []
        for first in range(start, count, _LINES_AT_A_TIME):
            lines = self._lines[order[first : first + _LINES_AT_A_TIME]]["text"]
            self._drawn += len(lines)
            encoded = trainer.processing_class(text_target=lines, verbose=False)["input_ids"]
            fitting = [ids for ids in encoded if len(ids) <= longest]
            targets += fitting
            room -= sum(map(len, fitting))
            if room <= 0:
                break
        if not targets and start == 0:
            raise TrainingError(f"Every line of monolingual_file is over {longest} tokens. Split it into sentences.")
        return targets or self._draw(trainer)

    def _translate(self, trainer: Host, model: PreTrainedModel, targets: list[list[int]]) -> list[Row]:
        """A greedy search is the quickest. It suits a weak model better than sampling (Edunov et al. 2018)."""
        tokenizer = trainer.processing_class
        engine = engine_for(model, tokenizer)
        longest = min(engine.max_positions, self._budget)
        greedy = with_settings(
            engine.generation,
            num_beams=1,
            do_sample=False,
            max_length=longest,
            length_penalty=None,
            early_stopping=None,
        )
        with preserved_rng(trainer.args.device), without_autocast(model):
            found = search(engine, targets, Search(greedy, length_ratio=self._length_ratio), tokenizer.unk_token_id)
        end = tokenizer.eos_token_id
        rows = []
        for target, (source,) in zip(targets, found, strict=True):
            # A source that reached the limit on length has most likely looped, so only its usual length is kept.
            ids = source.ids[: round(self._length_ratio * len(target))] if source.is_cut else source.ids
            rows.append({"input_ids": [end, *ids, end], "labels": target})
        return rows

    def _batched(self, trainer: Host, rows: list[Row]) -> list[list[Row]]:
        lengths = self._with_room(np.array([max(len(row[side]) for side in SIDES) for row in rows]))
        sampler = TokenBatchSampler(lengths, self._budget, seed=trainer.args.seed, num_replicas=trainer.args.world_size)
        sampler.set_epoch(self._drawn)
        return [[rows[index] for index in batch] for batch in sampler]
