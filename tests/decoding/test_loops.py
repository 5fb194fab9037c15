from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from helpers import quick_settings

import hf_clr
from hf_clr.decoding.hypotheses import Hypothesis
from hf_clr.decoding.loops import repeats, without_loops


@pytest.mark.parametrize(("own_ban", "asked"), [(None, [(3, "a b c"), (2, "b c")]), (3, [(2, "a b c")]), (2, [])])
def test_only_a_line_that_loops_is_translated_again_under_the_mildest_ban_that_helps(own_ban, asked):
    generation, calls = SimpleNamespace(no_repeat_ngram_size=own_ban, renormalize_logits=None), []
    cure = {"a": 3, "b": 2, "c": 0}

    def translate(sources, banning):
        calls.append((banning.no_repeat_ngram_size, " ".join(sources)))
        return [[Hypothesis("mended" if calls[-1][0] <= cure[source] else "y y y")] for source in sources]

    first = {"a": "x x x", "b": "x x x", "c": "x x x", "sound": "x y", "no no no": "nein nein nein"}
    found = without_loops([*first], [[Hypothesis(text)] for text in first.values()], translate, generation)
    assert [best.text for (best,) in found] == [*["mended" if asked else "x x x"] * 2, *[*first.values()][2:]]
    assert calls == asked and vars(generation) == {"no_repeat_ngram_size": own_ban, "renormalize_logits": None}


@pytest.mark.slow
def test_a_model_that_loops_is_mended_in_use_but_judged_as_it_is(finished_run):
    translator, line = hf_clr.Translator.load(finished_run, generation_max_length=6), ["Der Hund sieht die Katze."]
    word = translator.encoder.targets(["the"])[0][0]
    translator.engine.model.final_logits_bias[0] += 50 * torch.eye(translator.engine.vocab_size)[word]
    assert repeats(translator(line)[0])
    translator.profile = replace(translator.profile, retry_loops=True)
    assert repeats(translator.try_out(line)[0])
    assert not repeats(translator(line)[0]) and not repeats(translator.translate_test_set(line)[0])


@pytest.mark.slow
def test_a_line_is_not_called_cut_off_once_the_retry_has_ended_it(finished_run, caplog):
    translator, line = hf_clr.Translator.load(finished_run, generation_max_length=9, num_beams=1), ["Der Hund."]
    bias, word = translator.engine.model.final_logits_bias[0], translator.encoder.targets(["the"])[0][0]
    bias[word], bias[translator.encoder.end] = 200, 100
    translator(line)
    assert caplog.text.count("cut off") == 1
    translator.profile = replace(translator.profile, retry_loops=True)
    assert translator(line) == ["the the"] and caplog.text.count("cut off") == 1


@pytest.mark.slow
def test_the_automatic_recipe_retries_loops(corpus, tmp_path):
    hf_clr.train(**quick_settings(corpus, tmp_path, auto_recipe=True, generation_max_length=5))
    assert hf_clr.Translator.load(tmp_path).profile.retry_loops
