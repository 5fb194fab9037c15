"""Flags and recipes, as people type them."""

from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_clr import UsageError
from hf_clr.config.declaring import setting
from hf_clr.config.flags import Parser, as_flags, parse_flags
from hf_clr.config.recipes import read_recipe


@dataclass
class Settings:
    """Some settings, 100% made up."""

    task: str | None = setting(None, "")
    train_file: list[str] | None = setting(None, "")
    max_lr: float = setting(1.0, "Up to 5%.", aliases=["--peak"])
    fast: bool = setting(True, "")


def parse(line):
    return parse_flags(line.split(), "train [RECIPE.yaml]", [Settings])


@pytest.mark.parametrize(
    ("line", "first", "flags"),
    [
        ("mine --max-lr -1e-3 --fast", "mine", {"max_lr": "-1e-3", "fast": "true"}),
        ("--peak=2 r.yaml --fast false", "r.yaml", {"max_lr": "2", "fast": "false"}),
        ("--recipe r.yaml --no_fast --task=", "r.yaml", {"no_fast": "true", "task": ""}),
        ("--train_file=a-b c --fast --train-file d", None, {"train_file": ["a-b", "c", "d"], "fast": "true"}),
        ("--train_file None --unknown 3", None, {"train_file": "None", "unknown": "3"}),
    ],
)
def test_ways_of_typing_flags(line, first, flags):
    assert parse(line) == (first, flags)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--task two words", "'words'. A value with spaces needs quotes"),
        ("a.yaml b.yaml", "Unexpected argument 'b.yaml'"),
        ("a.yaml --recipe b.yaml", "Give one recipe"),
        ("--max_lr --fast", "--max_lr needs a value"),
        ("--train_file", "--train_file needs a value"),
        ("-- --fast", "Unexpected argument"),
    ],
)
def test_slips_in_typing_flags(line, cause):
    with pytest.raises(UsageError, match=cause):
        parse(line)


def test_a_repeated_flag_with_room_for_one_value_is_named_in_every_verb(caplog):
    parser = Parser("export")
    parser.add_argument("--output_dir", default="out")
    assert parser.parse_intermixed_args(["--output-dir", "a", "--output_dir=b"]).output_dir == "b"
    assert parse("--max_lr 1 --peak 2")[1] == {"max_lr": "2"}
    assert "using b, not a" in caplog.text and "using 2, not 1" in caplog.text


def test_the_help_has_each_settings_text_and_default(capsys):
    with pytest.raises(SystemExit):
        parse("--help")
    assert "Up to 5%. [1.0]" in capsys.readouterr().out


@given(st.text().filter(lambda text: text != "--"), st.lists(st.from_regex(r"\w.*", fullmatch=True), min_size=2))
def test_settings_written_as_flags_read_back(text, files):
    settings = {"task": text, "train_file": files}
    assert parse_flags(as_flags(settings), "train", [Settings]) == (None, settings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# " + "a" * 2**20, "too large"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)), "aliases"),
        (f"a: &a {'x' * 10_000}\nb: [{'*a, ' * 200}]", "aliases"),
        ("a: &a [*a]", "aliases"),
        ("a: " + "[" * 2000, "malformed"),
        ("~: 1", "a key is empty"),
        ("[a]: 1", "malformed"),
    ],
    ids=range(7),
)
def test_a_recipe_has_limits(tmp_path, text, cause):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(UsageError, match=cause):
        read_recipe(tmp_path / "r.yaml")


def test_a_recipe_may_use_an_alias(tmp_path):
    (tmp_path / "r.yaml").write_text("save_steps: &often 5\neval_steps: *often")
    assert read_recipe(tmp_path / "r.yaml") == {"save_steps": "5", "eval_steps": "5"}
