"""Store each verb's help in hf_clr/cli/help, so that printing it imports no torch. Run `make generated`."""

import io
from contextlib import redirect_stdout, suppress

from hf_clr.cli import HELP_FOLDER, VERBS, load_verb


def built_help(verb):
    """The help that the verb's parser builds from its settings."""
    function = load_verb(verb)
    with redirect_stdout(io.StringIO()) as text, suppress(SystemExit):
        function(["--help"])
    return text.getvalue()


if __name__ == "__main__":
    HELP_FOLDER.mkdir(exist_ok=True)
    for verb in VERBS:
        (HELP_FOLDER / f"{verb}.txt").write_text(built_help(verb), encoding="utf-8")
