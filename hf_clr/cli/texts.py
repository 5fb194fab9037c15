"""The verbs that read text and train nothing. Each imports what it needs, once its flags have proved sound."""

import json
import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hf_clr

from ..config.declaring import setting
from ..config.flags import Parser, parse_flags, wants_help
from ..config.values import pick, resolve
from ..data.file_kinds import extension
from ..data.lines import json_line, side_by_side
from ..decoding.options import DecodingSettings, Device, ModelText
from ..decoding.text.line_warnings import log_warnings
from ..errors import UsageError
from ..runtime.standard_output import print_result
from .process import import_for
from .streams import STANDARD, Output, Windows, input_lines, may_pause
from .summary import print_scores

logger = logging.getLogger(__name__)

_EVALUATE_USAGE = """evaluate MODEL --dataset_name CORPUS [--json] [--flag value ...]
       hf-clr evaluate MODEL --sources FILE --references FILE ... [--json]
       hf-clr evaluate --translations FILE --references FILE ... [--target_lang LANGUAGE] [--json]
       hf-clr evaluate AWD_LSTM --dataset_name TEXT [--cache_window N --cache_lambda X --cache_theta X] [--json]"""

_STRUCTURED = {
    **dict.fromkeys((".xlf", ".xliff", ".sdlxliff"), "an XLIFF"),
    **dict.fromkeys((".po", ".pot"), "a gettext"),
    **dict.fromkeys((".srt", ".vtt", ".ass", ".ssa"), "a subtitle"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "a JSON"),
    **dict.fromkeys((".md", ".markdown", ".mdx"), "a Markdown"),
    ".tmx": "a TMX",
}


class ModelParser(Parser):
    """Reads `MODEL [FILE ...] --flag value ...`, in any order, with a flag for each field of `settings`."""

    def __init__(self, verb: str, description: str | None, usage: str, *settings: type) -> None:
        super().__init__(verb, description, f"{verb} {usage}")
        self._settings = (*settings, ModelText)
        self.add_argument("words", nargs="*", metavar="MODEL", help="a run's folder, a checkpoint or a Hub id")
        self.add_argument(
            "--model_name_or_path", action="append", default=[], metavar="MODEL", help="another way to give MODEL"
        )
        self.add_settings(*self._settings)

    def parse(self, words: list[str], takes_files: bool = False) -> tuple[str, Any, dict[str, Any]]:
        """The model, the flags with any `files`, and the settings that were given, with their types."""
        flags = self.parse_intermixed_args(words)
        model, *flags.files = [*flags.model_name_or_path, *flags.words] or [None]
        if model is None or flags.model_name_or_path[1:] or (flags.files and not takes_files):
            self.error("name one model")
        given = {name: value for kind in self._settings for name, value in pick(vars(flags), kind).items()}
        return model, flags, resolve(given, *self._settings)


@dataclass
class ComparisonSettings:
    """The test set and its scoring. A setting that you do not give is taken from the runs."""

    references: list[str] | None = setting(
        None, "One or more files of reference translations, with one line for each source."
    )
    sources: str | None = setting(None, "The file of sources that the systems translated.")
    target_lang: str | None = setting(None, "The code of the target language, from which BLEU's tokenizer is chosen.")
    bleu_tokenize: str | None = setting(None, "The tokenizer that BLEU uses: one of sacreBLEU's, or moses.")
    bleu_lowercase: bool | None = setting(None, "Ignore the difference between upper and lower case in BLEU.")


def compare(words: list[str]) -> None:
    parser = Parser(
        "compare",
        "Score runs or files of translations on one test set, and show where they differ.",
        "compare A B ... --output_dir OUT [--references FILE ...] [--flag value ...]",
    )
    parser.add_argument("systems", nargs="*", metavar="A B", help="runs or files; the first is the baseline")
    parser.add_argument("--output_dir", required=True, metavar="OUT", help="where to write index.html")
    parser.add_argument("--json", action="store_true", help="print the scores and the counts of faults as JSON")
    parser.add_settings(ComparisonSettings)
    flags = parser.parse_intermixed_args(words)
    settings = resolve(pick(vars(flags), ComparisonSettings), ComparisonSettings)
    results = hf_clr.compare(flags.systems, output_dir=flags.output_dir, **settings)
    if flags.json:
        print_result(json.dumps(results, indent=2))
        return
    from ..analysis.compare_page import score_table

    rows = score_table(results["systems"])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print_result("  ".join(map(str.ljust, row, widths)).rstrip())
    print_result(f"± is the 95% interval, and p is against {rows[1][0]}, by paired bootstrap.")
    print_result(f"BLEU: {results['bleu_kind']}; {results['bleu_signature']}\nchrF: {results['chrf_signature']}")
    print_result(f"The page is {results['page']}")


def prepare(words: list[str]) -> None:
    from ..tasks.translation.prepare import SETTINGS

    recipe, overrides = parse_flags(words, "prepare [RECIPE.yaml] --output_dir OUT [--flag value ...]", SETTINGS)
    summary = hf_clr.prepare(recipe, **overrides)
    files = ", ".join(f"{split}.jsonl ({rows:,} pairs)" for split, rows in summary["rows"].items())
    print_result(f"Wrote {files} to {summary['output_dir']}")


def translate(words: list[str]) -> None:
    parser = ModelParser(
        "translate",
        "Translate a file or standard input, line for line. Blank lines stay blank.",
        "MODEL [FILE] [--flag value ...]",
        DecodingSettings,
    )
    parser.add_argument("--input_file", action="append", default=[], metavar="FILE", help="another way to give FILE")
    parser.add_argument("--output_file", metavar="FILE", help="the file to write; the default, -, is standard output")
    parser.add_argument(
        "--json", action="store_true", help="print each line as a JSON object, with its source, scores and warnings"
    )
    model, flags, settings = parser.parse(words, takes_files=True)
    source, *others = [*flags.files, *flags.input_file] or [STANDARD]
    if others:
        raise UsageError(
            f"translate takes one input, not {source} and {others[0]}. To write a file, use --output_file."
        )
    if settings.get("n_best", 1) > 1 and not flags.json:
        raise UsageError("--n_best needs --json, since plain output has one line for each line of input.")
    if kind := _STRUCTURED.get(extension(Path(source))):
        raise UsageError(f"{source} is {kind} file, and translate takes lines of text. Extract its text first.")
    inputs = [source, *filter(None, [settings.get("glossary")])]
    lines = input_lines(source)
    output = Output(flags.output_file, inputs, model)

    windows = Windows(lines, may_pause(source), len)
    import_for(model)
    translator = hf_clr.Translator.load(model, **settings)

    counts = Counter[str]()

    def answers(first_line: int, window: list[str]) -> list[str]:
        if flags.json:
            rows = translator.alternatives(window, first_line=first_line, progress=False)
            answered = [json_line(row) for row in rows]
            warnings = [row["warnings"] for row in rows]
        else:
            translations = translator.translate_with_warnings(window, progress=False)
            answered = [each.text for each in translations]
            warnings = [each.warnings for each in translations]
            log_warnings(warnings, first_line)
        counts.update(lines=len(window), warned=sum(map(bool, warnings)))
        return answered

    output.write(answers(*window) for window in windows.with_progress("Translating"))
    if counts["warned"]:
        advice = "" if flags.json else " With --json, each line has its own."
        logger.warning("Lines with warnings: %s of %s.%s", f"{counts['warned']:,}", f"{counts['lines']:,}", advice)


def score(words: list[str]) -> None:
    parser = ModelParser(
        "score",
        "Print each pair's NLL per target token, one on each line. Misaligned pairs get the highest values.",
        "MODEL --sources FILE --targets FILE [--flag value ...]",
        Device,
    )
    parser.add_argument("--sources", required=True, action="append", metavar="FILE", help="one sentence a line")
    parser.add_argument(
        "--targets", required=True, action="append", metavar="FILE", help="their translations, in the same order"
    )
    parser.add_argument("--output_file", metavar="FILE", help="the file to write; the default, -, is standard output")
    model, flags, settings = parser.parse(words)
    names = [*flags.sources, *flags.targets]
    if len(names) > 2 or names == [STANDARD, STANDARD]:
        raise UsageError("Name one file of sources and one of targets. Only one can be standard input.")
    sides = [*map(input_lines, names)]
    output = Output(flags.output_file, names, model)
    is_streamed = any(map(may_pause, names))

    from ..scoring.pair_losses import pair_losses

    if not is_streamed and STANDARD not in names:  # Files that are out of step are refused before any work.
        sum(1 for _ in side_by_side([*map(input_lines, names)], names))
    windows = Windows(side_by_side(sides, names), is_streamed, lambda pair: len(pair[0]) + len(pair[1]))
    import_for(model)
    translator = hf_clr.Translator.load(model, **settings)
    losses = (pair_losses(translator, pairs, first) for first, pairs in windows.with_progress("Scoring"))
    output.write((f"{loss:.6f}" for loss in window) for window in losses)


def evaluate(words: list[str]) -> None:
    from ..tasks.translation.evaluate import SETTINGS

    classes: tuple[type, ...] = SETTINGS
    if wants_help(words):  # Only for the stored help, since they import torch.
        from ..tasks.language_model.settings import CacheSettings, TextSettings

        classes += (TextSettings, CacheSettings)
    model, settings = parse_flags([word for word in words if word != "--json"], _EVALUATE_USAGE, classes)
    if name := settings.get("model_name_or_path", model):
        import_for(name)
    scores = hf_clr.evaluate(model, **settings)
    if "--json" in words:
        print_result(json.dumps(scores, indent=2))
    else:
        print_scores(scores)


def export(words: list[str]) -> None:
    parser = ModelParser(
        "export",
        "Convert a model for CTranslate2. You can give the export to translate, evaluate, score and serve.",
        "MODEL --output_dir OUT [--flag value ...]",
    )
    parser.add_argument("--output_dir", required=True, metavar="OUT")
    types = ("float32", "float16", "bfloat16", "int8", "int8_float16", "int8_bfloat16")
    parser.add_argument("--quantization", default="float32", choices=types, help="by default float32")
    model, flags, profile = parser.parse(words)

    import_for(model)
    folder = hf_clr.export(model, flags.output_dir, quantization=flags.quantization, **profile)
    print_result(f"The {flags.quantization} CTranslate2 model is in {folder}")
