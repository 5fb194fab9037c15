import pytest

from hf_clr.models.profile import TextProfile
from hf_clr.scoring.metrics import Scorer
from hf_clr.scoring.worth import score_test_set

CODES = {
    "zh": "zh zho chi cmn zh-TW zh_CN zho_Hant yue_Hant wuu lzh cn",
    "char": "ja JPN ja_XX jpn_Jpan jp th tha lo lao km khm_Khmr my bur mya bo tib bod dz dzo_Tibt shn pi-Thai >>khm<<",
    "13a": "en de-CH vi zh-Latn hin_Deva tgt",
}


@pytest.mark.parametrize(("tokenizer", "code"), [(name, code) for name in CODES for code in CODES[name].split()])
def test_the_tokenizer_follows_the_script_and_is_in_the_label(tokenizer, code):
    scorer = Scorer(TextProfile(target_lang=code))
    assert scorer.bleu_options["tokenize"] == tokenizer
    assert scorer.kind == ("default sacreBLEU" if tokenizer == "13a" else f"sacreBLEU, {tokenizer} tokens")


@pytest.mark.parametrize(
    ("text", "language", "tokens"),
    [
        ("私たちは図書館で面白い本を読みました", "ja", "char"),
        ("他昨天去了北京的一所大学。", "zh", "zh"),
        ("เราอ่านหนังสือที่ห้องสมุด", "th", "char"),
        ("우리는 도서관에서 재미있는 책을 읽었습니다", "ko", "13a"),
    ],
)
def test_with_no_language_the_references_script_chooses_as_the_language_would(text, language, tokens):
    for profile in (TextProfile(), TextProfile(target_lang=language)):
        assert Scorer(profile)([text], [text])["bleu"] == pytest.approx(100)
        scores = score_test_set(Scorer(profile), [text], [[text]], None, None).scores
        assert scores["bleu"] == pytest.approx(100) and scores["bleu_kind"] == f"sacreBLEU, {tokens} tokens"


@pytest.mark.parametrize(("tokenizer", "is_warned"), [(None, True), ("none", False)])
def test_tokenised_translations_get_one_warning(caplog, tokenizer, is_warned):
    lines = [f"line {number} ." for number in range(100)]
    score_test_set(Scorer(TextProfile(bleu_tokenize=tokenizer)), lines, [lines], None, None)
    assert ["detokenise" in message for message in caplog.messages] == [True] * is_warned
