"""The model: each technique, the transformers interface and the cache pointer."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM, AutoTokenizer

from hf_clr import AwdLstmConfig, AwdLstmForCausalLM, UsageError
from hf_clr.models.awd_lstm import embed_with_dropout, locked_dropout
from hf_clr.tasks.language_model.perplexity import Cache, ValidationStream, fit_cache, perplexities
from hf_clr.tasks.language_model.words import encode, learn_words

DROPOUTS = [f"{place}_dropout" for place in ("embedding", "input", "hidden", "output", "weight")]
PLAIN = dict.fromkeys([*DROPOUTS, "activation_penalty", "temporal_penalty"], 0.0)


def lstm(**changes):
    torch.manual_seed(0)
    sizes = {"vocab_size": 11, "embedding_size": 6, "hidden_size": 8, "num_hidden_layers": 2, "pad_token_id": 0}
    model = AwdLstmForCausalLM(AwdLstmConfig(**sizes | PLAIN | changes))
    with torch.no_grad():
        for weight in model.parameters():
            weight.normal_(std=0.7)  # So that the state matters to the output.
    return model


def words(*shape):
    return torch.randint(1, 11, shape, generator=torch.Generator().manual_seed(1))


@pytest.mark.parametrize(("vocab_size", "count"), [(10_000, 24_221_600), (33_278, 33_556_078)])
def test_the_papers_models_have_the_papers_sizes(vocab_size, count):
    with torch.device("meta"):
        assert AwdLstmForCausalLM(AwdLstmConfig(vocab_size=vocab_size)).num_parameters() == count


def test_with_every_technique_off_it_is_torchs_lstm():
    model, ids = lstm().train(), words(3, 7)
    hidden = model.embed_tokens(ids)
    for layer in model.layers:
        stock = torch.nn.LSTM(hidden.shape[2], layer.size, batch_first=True)
        stock.load_state_dict({f"{name}_l0": weight for name, weight in layer.state_dict().items()})
        hidden = stock(hidden)[0]
    logits, output = hidden @ model.embed_tokens.weight.T + model.lm_head.bias, model(ids, labels=ids)
    torch.testing.assert_close(output.logits, logits)
    torch.testing.assert_close(output.loss, torch.nn.functional.cross_entropy(logits[:, :-1].mT, ids[:, 1:]))


@pytest.mark.parametrize("name", DROPOUTS)
def test_each_dropout_acts_in_training_only_and_survives_a_reload(tmp_path, name):
    model, ids = lstm(**{name: 0.5}), words(3, 7)
    plain = lstm()(ids).logits
    for _ in range(2):
        first, second = (model.train()(ids, labels=ids) for _ in range(2))
        assert not first.logits.allclose(second.logits) and not first.logits.allclose(plain)
        first.loss.backward()
        assert all(weight.grad.any() for weight in model.parameters())
        torch.testing.assert_close(model.eval()(ids).logits, plain)
        model.save_pretrained(tmp_path)
        model = AutoModelForCausalLM.from_pretrained(tmp_path).double().float()
        assert model.lm_head.weight is model.embed_tokens.weight


def test_weight_drop_keeps_one_mask_for_the_whole_pass():
    model, ids = lstm(weight_dropout=0.25, hidden_size=64).train(), words(3, 20)
    model(ids, labels=ids).loss.backward()
    assert (model.layers[0].weight_hh.grad == 0).float().mean() == pytest.approx(0.25, abs=0.02)
    assert model.layers[0].weight_ih.grad.all()


def test_a_variational_mask_is_constant_over_time_and_differs_between_rows():
    mask = locked_dropout(torch.ones(5, 2, 100), 0.5)
    assert (mask == mask[0]).all() and not mask[0, 0].equal(mask[0, 1]) and {*mask.unique().tolist()} == {0, 2}
    for is_variational in (True, False):
        model, seen = lstm(output_dropout=0.5, variational_dropout=is_variational).train(), []
        model.lm_head.register_forward_pre_hook(lambda _, inputs, seen=seen: seen.append(inputs[0] == 0))
        model(words(3, 9))
        assert (seen[0] == seen[0][:, :1]).all() == is_variational


def test_embedding_dropout_drops_a_word_whole_and_everywhere():
    embedding, ids = lstm().embed_tokens, words(8, 20)
    scale = embed_with_dropout(embedding, ids, 0.5) / embedding(ids)
    assert all(len(scale[ids == word].unique()) == 1 for word in ids.unique()) and {*scale.unique().tolist()} == {0, 2}


@pytest.mark.parametrize("length", [1, 6])
def test_the_penalties_follow_their_formulas(length):
    model, ids, seen = lstm(output_dropout=0.5, activation_penalty=2, temporal_penalty=3).train(), words(2, length), []
    model.lm_head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    output = model(ids, shift_labels=ids)
    raw, expected = output.last_hidden_state, torch.nn.functional.cross_entropy(output.logits.mT, ids)
    expected += 2 * seen[0].square().mean() + (3 * (raw[:, 1:] - raw[:, :-1]).square().mean() if length > 1 else 0)
    torch.testing.assert_close(output.loss, expected)


@pytest.mark.parametrize("is_tied", [True, False])
def test_the_chunked_loss_has_the_plain_gradients(is_tied):
    def gradients(output_logits):
        model = lstm(tie_word_embeddings=is_tied, input_dropout=0.2, activation_penalty=1).train()
        loss = model(ids, labels=ids, output_logits=output_logits).loss
        return [loss, *torch.autograd.grad(loss, [*model.parameters()])]

    ids = words(3, 7)
    torch.testing.assert_close(gradients(False), gradients(True))


def test_it_trains_under_bf16_autocast():
    model, ids = lstm(weight_dropout=0.1).train(), words(3, 7)
    with torch.autocast("cpu", torch.bfloat16):
        output = model(ids, labels=ids, cache=model(ids).cache, output_logits=False)
    output.loss.backward()
    assert all(weight.grad.isfinite().all() and weight.grad.any() for weight in model.parameters())


@pytest.mark.parametrize("num_beams", [1, 3])
def test_generate_gives_the_same_words_with_a_cache_or_padding(num_beams):
    model, ids, settings = lstm().eval(), words(2, 5), {"max_new_tokens": 6, "num_beams": num_beams}
    mask = torch.tensor([[1, 1, 1, 1, 1], [0, 0, 0, 1, 1]])
    together = model.generate(ids * mask, attention_mask=mask, **settings)[:, -6:]
    for row, prompt in zip(together, (ids[:1], ids[1:, 3:]), strict=True):
        assert row.equal(model.generate(prompt, use_cache=False, **settings)[0, -6:])


@pytest.mark.parametrize("setting", [{"weight_dropout": 1}, {"hidden_size": 0}, {"cache_theta": math.nan}])
def test_a_bad_config_is_refused_by_name(setting):
    with pytest.raises(UsageError, match=next(iter(setting))):
        AwdLstmConfig(**setting)


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("words")
    learn_words(["a b a's <unk> a , a<unk>", "b c rare", "c a's , a<unk>"], 8).save_pretrained(folder)
    AwdLstmConfig().save_pretrained(folder)
    return AutoTokenizer.from_pretrained(folder)


@pytest.mark.slow
@given(st.lists(st.lists(st.sampled_from([*"abc, \t\xa0\x1f\u2028", "'s", "<unk>", "<eos>"])).map("".join), min_size=1))
def test_the_saved_tokenizer_reads_text_as_training_does(tokenizer, lines):
    assert tokenizer("\n".join(lines) + "\n")["input_ids"] == encode(lines, tokenizer).ids[1:].tolist()


@pytest.mark.slow
def test_only_words_that_the_vocabulary_lacks_count_as_unknown(tokenizer):
    stream = encode(["a rare <unk> new"], tokenizer)
    assert stream.unknown_words == 2 and tokenizer.decode(stream.ids) == "<eos> a <unk> <unk> <unk> <eos>"


def direct_cache(hidden, targets, step, window, theta):
    earlier = range(max(step - window, 0), step)
    weights = [math.exp(theta * float(hidden[step] @ hidden[place])) for place in earlier]
    held = [weight for weight, place in zip(weights, earlier, strict=True) if targets[place] == targets[step]]
    return sum(held) / sum(weights)


@given(st.integers(1, 12), st.integers(1, 12), st.floats(0, 2))
def test_the_cache_equals_a_direct_loop_however_the_text_is_cut(window, block, theta):
    hidden, targets, cache = torch.randn(20, 3, dtype=torch.float64), words(20) % 3, Cache(window, [theta])
    found = torch.cat([cache.read(*part)[0] for part in zip(hidden.split(block), targets.split(block), strict=True)])
    assert found[1:].tolist() == pytest.approx([direct_cache(hidden, targets, t, window, theta) for t in range(1, 20)])


def test_perplexity_covers_every_token_and_validation_in_columns_agrees():
    model, ids = lstm(cache_window=9, cache_lambda=0.2, cache_theta=0.7).eval(), words(1301)
    with torch.no_grad():
        output = model(ids[None, :-1])
    plain = output.logits[0].softmax(1)[range(1300), ids[1:]].double()
    cached = [plain[0], *(direct_cache(output.last_hidden_state[0], ids[1:], t, 9, 0.7) for t in range(1, 1300))]
    scores = perplexities(model, ids)
    assert scores["perplexity"] == pytest.approx(float(plain.log().mean().neg().exp()), rel=1e-5)
    mixed = 0.8 * plain + 0.2 * torch.tensor(cached)
    assert scores["cache_perplexity"] == pytest.approx(float(mixed.log().mean().neg().exp()), rel=1e-5)
    assert ValidationStream(ids).nll(model) == pytest.approx(scores["nll"], rel=1e-4)


def test_fitting_the_cache_lowers_perplexity_and_keeps_a_given_setting():
    model, ids = lstm(), words(4).repeat(50)
    before = perplexities(model, ids)["cache_perplexity"]
    fit_cache(model, ids, None, 0.9)
    assert model.config.cache_theta == 0.9 and perplexities(model, ids)["cache_perplexity"] < before
