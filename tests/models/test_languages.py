"""Plain language codes become a model's own by language data, and T5 is told its languages."""

import json

import pytest
from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES as NLLB

from hf_clr import UsageError
from hf_clr.data.languages import closest_codes, script_of
from hf_clr.models.profile import TextProfile

MBART = ["ar_AR", "de_DE", "en_XX", "fa_IR", "pt_XX", "zh_CN", "ko_KR"]
MARIAN = [">>cmn_Hans<<", ">>cmn_Hant<<", ">>por<<", ">>srp_Latn<<"]


@pytest.mark.parametrize(
    ("codes", "meanings"),
    [
        (
            NLLB,
            "de:deu_Latn fa:pes_Arab mn:khk_Cyrl pt-BR:por_Latn zh:zho_Hans zh-TW:zho_Hant zh-Hant:zho_Hant",
        ),
        (
            NLLB,
            "ko:kor_Hang ko-KR:kor_Hang sw:swh_Latn nb:nob_Latn fa-AF:prs_Arab ja:jpn_Jpan ar:arb_Arab",
        ),
        (NLLB, "sr-Latn: mn-Mong: uz-Cyrl: bzd: dee: DEU_LATN:deu_Latn"),
        (MBART, "de:de_DE en-US:en_XX fa:fa_IR pt-BR:pt_XX zh:zh_CN zh-TW: kor_Hang:ko_KR"),
        (MARIAN, "zh-TW:>>cmn_Hant<< zh-CN:>>cmn_Hans<< pt:>>por<< sr:>>srp_Latn<< sr-Cyrl:"),
    ],
)
def test_a_plain_code_finds_its_language_and_never_another_script(codes, meanings):
    expected = dict(word.split(":") for word in meanings.split())
    assert {plain: " ".join(closest_codes(plain, codes)) for plain in expected} == expected


def test_every_code_of_nllb_finds_itself_and_keeps_its_script():
    assert all(closest_codes(code.replace("_", "-"), NLLB) == [code] for code in NLLB)
    assert all(script_of(code) == code[4:] for code in NLLB if code != "kor_Hang")


def test_t5_takes_its_prefix_from_its_config_and_keeps_that_rule_when_it_is_saved(tmp_path):
    tasks = {"summarization": {"prefix": "summarize: "}, "translation_en_to_de": {"prefix": "into German: "}}
    (tmp_path / "config.json").write_text(json.dumps({"task_specific_params": tasks}))
    TextProfile.load(tmp_path).save(tmp_path)
    profile = TextProfile.load(tmp_path)
    assert profile.updated({"source_lang": "en-US", "target_lang": "de"}).prefix == "into German: "
    assert profile.updated({"source_lang": "de", "target_lang": "es"}).prefix == "translate German to Spanish: "
    assert profile.updated({"source_prefix": ""}).prefix == ""
    with pytest.raises(UsageError, match="--source_lang and --target_lang"):
        profile.updated({"source_lang": "fr"}).prefix  # noqa: B018
