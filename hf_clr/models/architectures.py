"""The model sizes that `--architecture` names."""

from typing import NamedTuple


class Architecture(NamedTuple):
    layers: int
    width: int
    feed_forward: int
    heads: int


ARCHITECTURES = {
    "tiny": Architecture(layers=3, width=128, feed_forward=512, heads=4),
    "small": Architecture(layers=3, width=256, feed_forward=1024, heads=4),
    "iwslt": Architecture(layers=6, width=512, feed_forward=1024, heads=4),
    "base": Architecture(layers=6, width=512, feed_forward=2048, heads=8),
}
