import pytest

from hf_clr.translation.profile import TextProfile
from hf_clr.translation.scoring import Scorer

CODES = {
    "zh": "zh zho chi cmn zh-TW zh_CN zho_Hant yue_Hant wuu lzh cn",
    "char": "ja JPN ja_XX jpn_Jpan jp th tha lo lao km khm_Khmr my bur mya bo tib bod dz dzo_Tibt shn pi-Thai >>khm<<",
    "13a": "en de-CH ko kor_Hang vi zh-Latn hin_Deva tgt",
}


@pytest.mark.parametrize(("tokenizer", "code"), [(name, code) for name in CODES for code in CODES[name].split()])
def test_the_tokenizer_follows_the_script_and_is_in_the_label(tokenizer, code):
    scorer = Scorer(TextProfile(target_lang=code))
    assert scorer.bleu_options["tokenize"] == tokenizer
    assert scorer.kind == ("default sacreBLEU" if tokenizer == "13a" else f"sacreBLEU, {tokenizer} tokens")


def test_unsplit_references_get_a_warning(caplog):
    texts = ["私たちは図書館で面白い本を読みました"], ["私たちは図書館で面白い本をたくさん読みました"]
    scores = Scorer(TextProfile(target_lang="ja", lowercase=True))(*texts)
    assert scores["bleu"] > 50 and scores["bleu_kind"] == "lower-cased sacreBLEU, char tokens" and not caplog.text
    assert Scorer(TextProfile())(*texts)["bleu"] == 0 and "--target_lang" in caplog.text
