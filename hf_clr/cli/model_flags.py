"""The flags of the verbs that load a model and need no corpus."""

from typing import Any

from .. import recipes
from ..translation.decoding_settings import ModelText
from .flags import Parser


class ModelParser(Parser):
    """Reads `MODEL [FILE ...] --flag value ...`, in any order, with a flag for each field of `settings`."""

    def __init__(self, verb: str, description: str | None, usage: str, *settings: type) -> None:
        super().__init__(verb, description, f"{verb} {usage}")
        self._settings = (*settings, ModelText)
        self.add_argument("words", nargs="*", metavar="MODEL", help="a run's folder, a checkpoint or a Hub id")
        self.add_argument("--model_name_or_path", action="append", default=[], metavar="MODEL", help="the same")
        self.add_settings(*self._settings)

    def parse(self, words: list[str], takes_files: bool = False) -> tuple[str, Any, dict[str, Any]]:
        """The model, the flags with any `files`, and the settings that were given, with their types."""
        flags = self.parse_intermixed_args(words)
        model, *flags.files = [*flags.model_name_or_path, *flags.words] or [None]
        if model is None or flags.model_name_or_path[1:] or (flags.files and not takes_files):
            self.error("name one model")
        given = {name: value for kind in self._settings for name, value in recipes.pick(vars(flags), kind).items()}
        return model, flags, recipes.resolve(given, *self._settings)
