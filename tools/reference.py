"""Write the reference pages from the settings, the docstrings and the table of models. Run `make generated`."""

import ast
import inspect
import re
import textwrap
from pathlib import Path
from pkgutil import resolve_name

import hf_clr
from hf_clr.config.declaring import Range
from hf_clr.config.values import declarations
from tests.model_families import COLUMNS, FAMILIES

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
SETTINGS_OPENING = """# Settings

A flag, a recipe's key and a Python keyword have one name. Every argument of the stock `Seq2SeqTrainingArguments` is a
setting too. On the command line, the [automatic recipe](../concepts/auto-recipe.md) and a
[run's own defaults](recipes.md) replace some of these defaults."""
# Each section's dataclasses, and the commands that take them.
SETTINGS = {
    "Training": ("trainer.arguments:CLRArgumentsMixin", "our trainers, `train` and `train-lm`"),
    "The run": ("runs.recipe:RunSettings", "`train` and `train-lm`"),
    "A parallel corpus": ("corpora.settings:CorpusSettings", "`train`, `prepare` and `evaluate`"),
    "A mix": ("corpora.settings:MixSettings", "`train` and `prepare`"),
    "A translation model": ("tasks.translation.settings:ModelSettings", "`train`"),
    "Scoring": ("scoring.settings:ScoringSettings", "`train` and `evaluate`"),
    "Decoding": (
        "decoding.options:DecodingSettings",
        "`translate`, `serve` (but for `n_best`), and the first four for `evaluate`",
    ),
    "The server": ("cli.server.access:Address", "`serve`"),
    "The range test": ("range_test.ramp:RangeTestSettings", "`range-test`"),
    "A language model's text": ("tasks.language_model.settings:TextSettings", "`train-lm` and `evaluate`"),
    "AWD-LSTM": ("tasks.language_model.settings:LstmSettings", "`train-lm`"),
    "Windows of text": ("tasks.language_model.settings:StreamArguments", "`train-lm`"),
    "The cache pointer": ("tasks.language_model.settings:CacheSettings", "`train-lm` and `evaluate`"),
    "Landscapes": ("analysis.landscape:LandscapeSettings", "`landscape`"),
}
API_OPENING = """# API

Import each of these names from `hf_clr`. The keywords of `train` and the other commands' functions are their
[settings](settings.md)."""
API = {
    "Trainers and their arguments": ("trainer",),
    "The range test": ("range_test",),
    "Schedules and optimizers": ("optim",),
    "Translation": ("tasks.translation", "decoding", "scoring", "tasks.table"),
    "Serving": ("cli",),
    "The language model": ("tasks.language_model", "models"),
    "Sweeps, reports and landscapes": ("analysis",),
    "Errors": ("errors",),
}
MODELS_OPENING = """# Models

`--model_name_or_path` takes any sequence-to-sequence or decoder-only model of transformers. The tests hold the families
below to every column, against plain transformers. Each is tested as a tiny model with the real classes, and with the
oddities of the real config and tokenizer. A refusal comes before any training.

For a family that is not listed, and for these too, a run [checks its own work](runs.md#what-a-run-checks)."""
MODELS_CLOSING = """| Column | What must hold |
|---|---|
| Scores | `score` gives the loss that transformers gives. |
| New letters and language | The model can write the letters, is told the language, and knows all that it knew. |
| bf16 | It learns in bf16, and the saved model has the reported loss. |
| LoRA | The merged model scores as PEFT scores the adapters. |
| Two processes | It trains on two processes with activation checkpointing. |
| Resuming | A run that is killed and resumed ends with the weights of an unbroken one. |
| Plain loading | Loaded without hf_clr, the run's folder has the reported loss. |
| Export | CTranslate2 gives the loss that transformers gives. |"""
FOOTER = "<!-- `make generated` writes this page: do not edit it. -->\n"


def settings_page():
    blocks, shared = [SETTINGS_OPENING], declarations(hf_clr.CLRArgumentsMixin)
    for heading, (name, users) in SETTINGS.items():
        kind = resolve_name(f"hf_clr.{name}")
        own = [each for each in declarations(kind).values() if each.is_ours]
        rows = (_row(each) for each in own if kind is hf_clr.CLRArgumentsMixin or each.name not in shared)
        blocks += [
            f"## {heading}",
            f"For {users}.",
            "\n".join(["| Setting | Default | Meaning |", "|---|---|---|", *rows]),
        ]
    return "\n\n".join([*blocks, FOOTER])


def _row(setting):
    default = "The stock one" if setting.name == "optim" else "" if setting.default is None else f"`{setting.default}`"
    limits = f" It is {setting.rules.within}." if isinstance(setting.rules.within, Range) else ""
    return f"| `{setting.name}` | {default} | {re.sub(r'(>>.*?<<)', lambda tag: f'`{tag[0]}`', setting.help)}{limits} |"


def api_page():
    blocks = [API_OPENING]
    for heading, packages in API.items():
        blocks.append(f"## {heading}")
        for name in hf_clr.__all__:
            if f"{getattr(hf_clr, name).__module__}.".startswith(tuple(f"hf_clr.{each}." for each in packages)):
                blocks += _describe(ast.parse(inspect.getsource(getattr(hf_clr, name))).body[0], "### ")
    return "\n\n".join([*blocks, FOOTER])


def _describe(node, title):
    """From the source, since a signature at run time differs between releases of the libraries."""
    methods = [each for each in node.body if isinstance(each, ast.FunctionDef) and isinstance(node, ast.ClassDef)]
    function = next((each for each in methods if each.name == "__init__"), node)
    yield f"{title}`{node.name}`"
    if isinstance(function, ast.FunctionDef) and (
        arguments := re.sub(r"^(self|cls)(, )?", "", ast.unparse(function.args))
    ):
        yield "```text\n" + textwrap.fill(f"{node.name}({arguments})", 110, subsequent_indent="    ") + "\n```"
    yield _markdown(ast.get_docstring(node))
    for method in methods:
        is_public = method.name == "__call__" or not (method.name.startswith("_") or node.name == "CLRArgumentsMixin")
        if ast.get_docstring(method) and is_public:
            yield from _describe(method, "#### ")


def _markdown(docstring):
    def section(found):
        body = textwrap.dedent(found[2]).strip()
        if found[1] in ("Args", "Attributes", "Raises"):
            body = re.sub(r"(?m)^([*\w]+):", r"- `\1`:", re.sub(r"\n +", " ", body))
        elif body.startswith(">>>"):
            body = f"```pycon\n{body}\n```"
        return f"**{found[1]}**\n\n{body}\n\n"

    return re.sub(r"(?m)^(Args|Attributes|Returns|Raises|Example):\n((?:    .*\n?|\n)+)", section, docstring).strip()


def models_page():
    rows = [["Family", "Told its languages by", *COLUMNS.values()], ["---"] * (len(COLUMNS) + 2)]
    reasons = []
    for name, family in FAMILIES.items():
        rows.append([name, family.told_by, *("Refused" if each in family.refusals else "Yes" for each in COLUMNS)])
        reasons += [f"- {name}, {COLUMNS[each].lower()}: {why}" for each, (_, why) in family.refusals.items()]
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    refusals = "\n".join(reasons)
    return "\n\n".join([MODELS_OPENING, table, "These are refused:", refusals, MODELS_CLOSING, FOOTER])


PAGES = {"settings.md": settings_page, "api.md": api_page, "models.md": models_page}

if __name__ == "__main__":
    for page, write in PAGES.items():
        (FOLDER / page).write_text(write())
