"""A synthetic German-English corpus, from a small grammar in which word order and agreement matter.

German articles and adjectives agree in gender, number and case, and only the case says who does what: an object may
come first, where English puts it after the verb. The verb is second in a main clause and last in a subordinate one,
and a participle goes to the end.
"""

import random
from typing import NamedTuple

SIZES = {"train": 8000, "valid": 200, "test": 200}


class Noun(NamedTuple):
    gender: str
    german: tuple[str, str]
    english: tuple[str, str]


class Verb(NamedTuple):
    case: str
    german: tuple[str, ...]  # Singular, plural and participle.
    english: tuple[str, ...]


_NOUNS = [
    Noun(gender, (singular, plural), (one, many))
    for gender, singular, plural, one, many in map(
        str.split,
        [
            *(
                "m Hund Hunde dog dogs",
                "m Mann Männer man men",
                "m König Könige king kings",
                "m Wolf Wölfe wolf wolves",
            ),
            *(
                "m Koch Köche cook cooks",
                "f Katze Katzen cat cats",
                "f Frau Frauen woman women",
                "f Maus Mäuse mouse mice",
            ),
            *("f Ziege Ziegen goat goats", "n Kind Kinder child children", "n Pferd Pferde horse horses"),
            "n Schwein Schweine pig pigs",
        ],
    )
]
_VERBS = [
    Verb(words[0], tuple(words[1:4]), tuple(words[4:]))
    for words in map(
        str.split,
        [
            *("acc sieht sehen gesehen sees see seen", "acc findet finden gefunden finds find found"),
            *("acc hört hören gehört hears hear heard", "acc ruft rufen gerufen calls call called"),
            *("acc besucht besuchen besucht visits visit visited", "dat hilft helfen geholfen helps help helped"),
            "dat dankt danken gedankt thanks thank thanked",
        ],
    )
]
_ADJECTIVES = {"klein": "small", "groß": "big", "jung": "young", "müd": "tired", "klug": "clever", "hungrig": "hungry"}
_ADVERBS = {"heute": "today", "hier": "here", "wieder": "again", "draußen": "outside"}
_CONJUNCTIONS = {"weil": "because", "wenn": "if", "obwohl": "although"}
# By case, for masculine, feminine, neuter and plural.
_ARTICLES = {"nom": "der die das die", "acc": "den die das die", "dat": "dem der dem den"}
_ENDINGS = {"nom": "e e e en", "acc": "en e e en", "dat": "en en en en"}


def corpus_texts(seed: int = 0) -> dict[str, str]:
    """The content of `{train,valid,test}.{de,en}`. No sentence appears twice, in either language."""
    generator = random.Random(seed)
    pairs: dict[str, str] = {}
    meanings: set[str] = set()
    while len(pairs) < sum(SIZES.values()):
        german, english = sentence(generator)
        if german not in pairs and english not in meanings:
            pairs[german] = english
            meanings.add(english)
    # Short sentences run out first, so late ones are longer than early ones until they are shuffled.
    remaining = generator.sample(sorted(pairs.items()), len(pairs))
    texts = {}
    for split, size in SIZES.items():
        chosen = remaining[:size]
        remaining = remaining[size:]
        for side, language in enumerate(("de", "en")):
            texts[f"{split}.{language}"] = "".join(f"{pair[side]}\n" for pair in chosen)
    return texts


def sentence(generator: random.Random) -> tuple[str, str]:
    german, english = _clause(generator, is_subordinate=False)
    if generator.random() < 0.3:
        conjunction = generator.choice(sorted(_CONJUNCTIONS))
        reason, its_english = _clause(generator, is_subordinate=True)
        german = f"{german}, {conjunction} {reason}"
        english = f"{english} {_CONJUNCTIONS[conjunction]} {its_english}"
    return f"{german[0].upper()}{german[1:]}.", f"{english[0].upper()}{english[1:]}."


def _clause(generator: random.Random, is_subordinate: bool) -> tuple[str, str]:
    verb = generator.choice(_VERBS)
    is_perfect = generator.random() < 0.4
    subject, english_subject, plural = _phrase(generator, "nom")
    target, english_target, _ = _phrase(generator, verb.case)
    adverb = generator.choice(sorted(_ADVERBS)) if generator.random() < 0.4 else ""
    finite, participle = (("hat", "haben")[plural], verb.german[2]) if is_perfect else (verb.german[plural], "")
    english_verb = f"{('has', 'have')[plural]} {verb.english[2]}" if is_perfect else verb.english[plural]
    if is_subordinate:
        words = [subject, target, adverb, participle, finite]
    elif adverb and generator.random() < 0.5:
        words = [adverb, finite, subject, target, participle]
    elif target.startswith(("den ", "dem ")) and generator.random() < 0.4:  # Only where its article shows its role.
        words = [target, finite, subject, adverb, participle]
    else:
        words = [subject, finite, target, adverb, participle]
    english = [english_subject, english_verb, english_target, _ADVERBS.get(adverb, "")]
    return " ".join(filter(None, words)), " ".join(filter(None, english))


def _phrase(generator: random.Random, case: str) -> tuple[str, str, bool]:
    noun = generator.choice(_NOUNS)
    plural = generator.random() < 0.35
    column = 3 if plural else "mfn".index(noun.gender)
    word = noun.german[plural]
    if plural and case == "dat" and not word.endswith("n"):
        word += "n"
    german = [_ARTICLES[case].split()[column], word]
    english = ["the", noun.english[plural]]
    if generator.random() < 0.4:
        adjective = generator.choice(sorted(_ADJECTIVES))
        german.insert(1, adjective + _ENDINGS[case].split()[column])
        english.insert(1, _ADJECTIVES[adjective])
    return " ".join(german), " ".join(english), plural
