"""Tell the user what was chosen, and how long training will take."""

import math
import sys

from .._upstream import replaced_arguments
from ..range_test.search import search_updates, seconds_per_update
from .arguments import CLRArgumentsMixin
from .host import Host

# Reading the loss adds about a third to a search.
_SEARCH_COST = 1.3
# The few updates that time a run would add over a fifth to a shorter one.
_SHORTEST_TIMED_RUN = 30
_MINUTES_TOLD_AS_HOURS = 90


def announce(trainer: Host, text: str) -> None:
    """Print to standard error, since a script shows no library's log by default."""
    if trainer.args.process_index == 0:
        print(text, file=sys.stderr)


def announce_minutes(trainer: Host) -> None:
    if trainer.args.max_minutes or trainer.planned_updates() >= _SHORTEST_TIMED_RUN:
        announce(trainer, describe_minutes(expected_minutes(trainer), trainer.args))


def expected_minutes(trainer: Host) -> float:
    """Estimate the minutes of `train()`, with any search. It times a few updates, and leaves no trace."""
    args = trainer.args
    if args.max_minutes and not args.max_epochs:
        return args.max_minutes
    length = {"num_train_epochs": args.max_epochs} if args.max_minutes else {}
    with replaced_arguments(trainer, **length):
        updates = trainer.planned_updates()
    search = search_updates(trainer, updates) if args.auto_find_lr else 0
    minutes = (updates + _SEARCH_COST * search) * seconds_per_update(trainer) / 60
    return min(minutes, args.max_minutes or math.inf)


def describe_minutes(minutes: float, args: CLRArgumentsMixin) -> str:
    if minutes >= _MINUTES_TOLD_AS_HOURS:
        amount = f"about {minutes / 60:,.1f} hours"
    elif round(minutes) > 1:
        amount = f"about {minutes:.0f} minutes"
    elif args.max_minutes and args.max_minutes <= 1:
        amount = "at most a minute"
    else:
        amount = "under 2 minutes"
    search = ", with any search for the learning rate" if args.auto_find_lr else ""
    return f"Training will take {amount}{search}. Scoring comes on top."
