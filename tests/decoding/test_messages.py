"""A message's layout, syntax and digits come through any model, or the line is reported."""

import random
import re
import unicodedata

import pytest
from helpers import line_translator, through
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_clr.decoding.hypotheses import Hypothesis
from hf_clr.decoding.text.checks import LITERAL
from hf_clr.decoding.text.digits import lost_numbers


def translated(model, line, **options):
    """The line's best translation and its warnings. `model` gives a text's hypotheses, of which a retry sees all."""

    def translate(texts, is_retry):
        return [[Hypothesis(each) for each in model(text)[: None if is_retry else 1]] for text in texts]

    ((best,),) = line_translator("en", **options)([line], translate, False)
    return best.text, [*best.faults, *best.notes]


def backwards(text):
    return [" ".join(reversed(text.split()))]


@pytest.mark.parametrize(
    ("line", "read"),
    [
        ("Error:\n\n%s\n", ["Error:"]),
        (" Name\tPrice: ", ["Name", "Price:"]),
        (r"One line.\nAnother line.", ["One line.", "Another line."]),
        ("  -a, --all  show everything", ["show everything"]),
        ("\u200fHello \x1b[1mworld\x1b[0m.\u200f", ["Hello world."]),
        ("%s:%d: cannot read it: %m", ["cannot read it"]),
        (r"Don\'t press \"Save\".", ['Don\'t press "Save".']),
        ("Tom &amp; Jerry&#39;s ten&nbsp;cats", ["Tom & Jerry's ten cats"]),
        (r"Open C:\new\table now.", ["Open Tom now."]),
        ("Dear {% if user %}friend{% endif %}", ["Dear", "friend"]),
        ("You owe {sum, number, ::currency/EUR} for %<count>d days.", ["You owe 17 for 23 days."]),
        ("See [the page](https://example.org/a_(b)) **now**.", ["See the page now.", "the page", "now"]),
        ("If a<b and it is low, c>d.", ["If a<b and it is low, c>d."]),
        ("I saw {n, plural, offset:1 one {# cat} other {# cats}}.", ["I saw Tom.", "1 cat", "17 cats"]),
        ("{g, select, f {Her {n, plural, =0 {} other {# cats}}} other {No #}}", ["Her Tom", "17 cats", "No #"]),
        (
            "This line was quite long enough for someone to\n  wrap it.\nshort\nlines",
            ["This line was quite long enough for someone to wrap it.", "short", "lines"],
        ),
        ("v%u.%u.%u --force hunter2", []),
    ],
)
def test_the_model_reads_only_prose_and_a_model_that_copies_changes_nothing(line, read):
    seen = []
    assert translated(lambda text: seen.append(text) or [text], line) == (line, [])
    assert seen == read


def test_decomposed_text_is_read_as_composed():
    seen = []
    through(lambda text: seen.append(text) or text, unicodedata.normalize("NFD", "Die Tür ist grün."))
    assert seen == ["Die Tür ist grün."]


@pytest.mark.parametrize(
    ("line", "read"),
    [("ein hund mit hund2 in hund.txt", "Ein Hund mit hund2 in hund.txt"), ("ein hund", "ein hund")],
)
def test_a_line_in_lower_case_is_read_with_capitals_but_no_copied_word_keeps_one(line, read):
    assert through({read: read}.__getitem__, line) == line


def test_a_no_break_space_goes_back_between_its_neighbours():
    assert translated(lambda text: ["5 km is how far it is."], "It is 5&nbsp;km.")[0] == "5&nbsp;km is how far it is."


def test_an_apostrophe_does_not_quote_the_syntax_of_a_plural():
    found, _ = translated(lambda text: ["l'Tom"], "{n, select, other {the {name}}}")
    assert found == "{n, select, other {l’{name}}}"


@pytest.mark.parametrize(
    ("line", "expected", "warning"),
    [
        ("put %d into %s", "%2$s into %1$d put", "numbered"),
        ("put %s into %s", "%2$s into %1$s put", "numbered"),
        ("put %.*s into %lu", "%3$lu into %2$.*1$s put", "numbered"),
        ("put {} into {:>5}", "{1:>5} into {0} put", "numbered"),
        ("put %r into %s", "%s into %r put", "cannot be numbered"),
        ("put %1$d into %2$s", "%2$s into %1$d put", ""),
        ("put %s into %% and %(name)s", "%(name)s and %% into %s put", ""),
    ],
)
def test_placeholders_that_change_their_order_are_numbered(line, expected, warning):
    found, warnings = translated(backwards, line)
    assert found == expected
    assert warning in " ".join(warnings) and bool(warnings) == bool(warning)


def test_a_model_that_reads_placeholders_may_not_turn_them_round():
    assert translated(backwards, "put %d into %s", reads_markup=True)[0] == "%2$s into %1$d put"


@pytest.mark.parametrize(
    ("source", "translation", "lost"),
    [
        ("1,234,567.89", "1.234.567,89", []),
        ("1,234,567.89", "1234567,89", []),
        ("1,234,567.89", "1 234,567,89", ["1,234,567.89"]),
        ("100,000", "1,00,000", []),
        ("3.5", "35", ["3.5"]),
        ("3.5", "5,3", ["3.5"]),
        ("0.05", "0,5", ["0.05"]),
        ("2 and 2", "2", ["2"]),
        ("12", "\u0661\u0662", []),
        ("on 03/05/2020 at 5:30 pm", "am 5.3.2020 um 17.30 Uhr", []),
        ("On May 5 100 came", "Am 5. Mai kamen 100", []),
        ("3 million", "300万", []),
        ("3 million", "30 Millionen", ["3"]),
    ],
)
def test_a_number_may_change_its_form_but_not_its_value(source, translation, lost):
    assert lost_numbers(source, translation) == lost


def test_literal_words_are_told_from_prose():
    literal = ["--dry-run", "-v", "/usr/bin", "$HOME", "max_size", "a=b", "notes.txt", "hunter2", "m²", "->"]
    assert LITERAL.findall(f"Use {' or '.join(literal)} here.") == literal
    assert not LITERAL.findall("He and/or she, e.g. the 1st U.S. Ein- und -ausgabe, z.B. 3.5 km/h - well... for $5.")


@pytest.mark.parametrize(
    ("answers", "expected", "warning"),
    [
        ({"Pay 250 now": ["Zahle 25", "Zahle {250}", "", "Zahle 250"]}, "Zahle 250", ""),
        ({"Pay 250 now": ["Zahle 25"], "Pay 17 now": ["Zahle 17"]}, "Zahle 250", ""),
        ({"Pay 250 now": ["Zahle 25", "Zahle 2"], "Pay 17 now": ["Zahle"]}, "Zahle 25", "lacks or changes: 250"),
        ({"Pay 2,500": ["Zahle 25"], "Pay 17": ["Zahle 17"]}, "Zahle 2,500", "keeps the source's separator"),
        ({"Type hunter2": ["Tippe Hunter2"], "Type Tom": ["Tippe Tom"]}, "Tippe hunter2", ""),
        ({"Go [now]": ["Geh [jetzt"]}, "Geh [jetzt", "lacks marks that the source has: ]"),
        ({"Go now": [""]}, "", "wrote nothing"),
        ({"go now": [", geh\tjetzt"]}, "geh jetzt", ""),
    ],
)
def test_a_failure_takes_the_next_hypothesis_and_then_a_stand_in_and_is_else_named(answers, expected, warning):
    found, warnings = translated(answers.__getitem__, next(iter(answers)))
    assert found == expected
    assert warning in " ".join(warnings) and bool(warnings) == bool(warning)


@pytest.mark.parametrize(
    ("source", "target", "line", "read", "written", "expected"),
    [
        ("de", "tr", "DIE KATZE", "Die katze", "Kedi geliyor", "KEDİ GELİYOR"),
        ("de", "el", "DIE KATZE", "Die katze", "Η γάτα", "Η ΓΑΤΑ"),
        ("en", "de", "SET MAX_SIZE OF MP3", "Set MAX_SIZE of MP3", "MAX_SIZE für MP3", "MAX_SIZE FÜR MP3"),
    ],
)
def test_capitals_follow_the_language_and_leave_codes_alone(source, target, line, read, written, expected):
    assert through({read: written}.__getitem__, line, source, target_language=target) == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Der Koch kocht. „Der Koch“ isst.", 'The chef kocht. "The chef" isst.'),
        ("Da kocht der Koch.", "Da kocht the chef."),
        ("der Koch kocht", "the chef kocht"),
        ("Telefon da. npm da.", "iPhone da. npm da."),
    ],
)
def test_a_term_that_begins_a_sentence_has_a_capital_unless_it_is_a_name(line, expected):
    assert through(str, line, glossary={"der koch": "the chef", "Telefon": "iPhone", "npm": ""}) == expected


def test_a_term_that_the_model_drops_has_a_capital_only_if_it_began_the_source():
    glossary = {"der koch": "the chef"}
    assert through(lambda _: "buys boats.", "Der Koch kauft Boote.", glossary=glossary) == "The chef buys boats."
    assert "the chef" in through(lambda _: "", "Da, der Koch kauft viele neue Boote.", glossary=glossary)


WORDS = ["Open", "the file", "now.", "It is", "NOT READY", "Tom", "für"]
LAYOUT = ["\n", "\n\n", "\t", r"\n", "\r\n", "&nbsp;", "\u200f"]
SYNTAX = ["{name}", "{sum, number, currency}", "{% if a %}", "%<n>d", "%{n}", "`a b`", "<br/>", "https://example.org/a"]
PRINTF = ["%s", "%d", "%5.2f"]
NUMBERS = ["17", "250", "1,234.56", "10³", "x9y8"]
PAIRS = ["<b>{}</b>", "<li>{}</li>", "{{n, plural, one {{# {0}}} other {{# {0} more}}}}"]
JUNK = [*WORDS, "17", "23", "Max", "%", "%s", "{", "}", "#", "<b>", "]", "\\n", "\n", "\t", "\U000f0000", "'", "&"]
MESSAGES = st.recursive(
    st.sampled_from([*WORDS, *WORDS, *LAYOUT, *SYNTAX, *PRINTF, *NUMBERS, "[see it](/page)"]),
    lambda inner: st.builds(
        lambda form, parts: form.format(" ".join(parts)),
        st.sampled_from(["{}", "{}", "{}", *PAIRS]),
        st.lists(inner, min_size=1, max_size=6),
    ),
    max_leaves=12,
)


def writes_anything(seed):
    """A model that copies, drops, doubles, shuffles, garbles and invents. With some seeds it does little harm."""

    def model(text):
        generator = random.Random(f"{seed}{text}")

        def hypothesis():
            words = []
            for word in text.split():
                harm = [[], [word, word], [word[::-1]], [word[1:]], [word, generator.choice(JUNK)]]
                words += generator.choice(harm) if generator.random() < seed / 10 else [word]
            return " ".join(generator.sample(words, len(words)))

        return [hypothesis() for _ in range(4)]

    return model


def printf_arguments(text):
    """Each conversion by the argument that it takes, as C reads them."""
    forms = re.findall(r"%(?:(\d+)\$)?([sd]|5\.2f)", text)
    return sorted((int(number or place), form) for place, (number, form) in enumerate(forms, 1))


@settings(max_examples=400, derandomize=True)
@given(MESSAGES, st.integers(0, 10), st.booleans())
def test_layout_syntax_and_digits_come_through_or_are_reported_whatever_the_model_writes(line, seed, reads_markup):
    found, warnings = translated(writes_anything(seed), line, reads_markup=reads_markup)
    for kept in ("\n", "\t", "\r", "&nbsp;", "\u200f", *SYNTAX, "](/page)", "{n, plural, one {", "} other {"):
        assert found.count(kept) == line.count(kept), kept
    assert found.startswith("\n") == line.startswith("\n") or warnings
    assert not re.search("[\U000f0000-\U000fffff]", found + "".join(warnings))
    if all("are numbered" in warning for warning in warnings):
        assert printf_arguments(found) == printf_arguments(line)
        assert all(found.count(number) >= line.count(number) for number in NUMBERS)
        assert all(found.count(mark) == line.count(mark) for mark in "{}[]<>\\")
        assert found.count("#") >= line.count("#")


@settings(max_examples=100, derandomize=True)
@given(MESSAGES)
def test_a_model_that_copies_gets_no_warning(line):
    found, warnings = translated(lambda text: [text], line)
    assert sorted("".join(found.split())) == sorted("".join(line.split())) and not warnings
