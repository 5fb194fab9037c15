"""The position channel, seen through a plain Marian's own attention and hidden states."""

import pytest
import torch
from helpers import PAD, VOCAB, marian, rows, trainer, weights
from transformers import MarianConfig, MarianMTModel

from hf_clr import UsageError
from hf_clr.models.position_channel import has_open_channel
from hf_clr.models.weights import is_trained

START = {"initialization": "lexical", "position_channel": True}
RUN = {"max_steps": 6, "learning_rate": 1e-2, "max_tokens": 80, "weight_decay": 0.1}


def wide_marian(width=128, heads=4):
    sizes = {"layers": 1, "ffn_dim": 32, "attention_heads": heads}
    shape = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()}
    tokens = {"pad_token_id": PAD, "decoder_start_token_id": PAD, "eos_token_id": 0, "forced_eos_token_id": 0}
    return MarianMTModel(MarianConfig(vocab_size=VOCAB, d_model=width, attn_implementation="eager", **shape, **tokens))


@pytest.mark.parametrize(("width", "heads"), [(128, 4), (256, 4), (512, 8)])
def test_each_head_starts_on_its_neighbour(tmp_path, width, heads):
    model = trainer(tmp_path, wide_marian(width, heads), **START).model.eval()
    ids = torch.randint(2, PAD, (1, 30), generator=torch.Generator().manual_seed(0))
    outputs = model(ids, decoder_input_ids=ids, output_attentions=True)
    middle = torch.arange(5, 25)
    for attention, offsets in [
        (outputs.encoder_attentions, [-1, 1, -2, 2]),
        (outputs.decoder_attentions, [-1, -2, -1, -3]),
    ]:
        distances = attention[0][0, :4, middle].argmax(-1) - middle
        assert distances.mode(-1).values.tolist() == offsets


@pytest.mark.parametrize("optim", ["muon", "adamw_torch", "sgd"])
@pytest.mark.parametrize("fast_path", [True, False])
def test_no_word_gets_into_the_channel(tmp_path, optim, fast_path):
    run = trainer(tmp_path, wide_marian(), optim=optim, fast_path=fast_path, **START, **RUN)
    before = weights(run.model)
    run.train()
    unwritten = (run.model.model.shared.weight == 0).all(0)
    assert unwritten.sum() == 12 and has_open_channel(run.model) and not torch.equal(weights(run.model), before)


def test_a_resumed_run_keeps_its_channel(tmp_path):
    settings = START | RUN | {"optim": "muon", "save_strategy": "steps", "save_steps": 3}
    whole = trainer(tmp_path / "whole", wide_marian(), rows(60), **settings)
    whole.train()
    checkpoint = tmp_path / "whole/checkpoint-3"
    resumed = trainer(tmp_path / "resumed", wide_marian(), rows(60), **settings)
    resumed.train(checkpoint)
    assert torch.equal(weights(resumed.model), weights(whole.model)) and has_open_channel(resumed.model)


def test_a_model_that_cannot_have_it_is_refused(tmp_path):
    with pytest.raises(UsageError, match="at least 128 wide"):
        trainer(tmp_path, marian(), **START)
    with pytest.raises(UsageError, match="next_word_attention needs position_channel"):
        trainer(tmp_path, wide_marian(), initialization="lexical", next_word_attention=True)
    trained = trainer(tmp_path, wide_marian(), **RUN)
    trained.train()
    with pytest.raises(UsageError, match="for a fresh model"):
        trainer(tmp_path, trained.model, position_channel=True)


@pytest.mark.slow
@pytest.mark.parametrize(("width", "heads"), [(128, 4), (256, 4), (512, 8)])
def test_cross_attention_starts_on_the_word_after_the_one_just_translated(tmp_path, width, heads):
    generator = torch.Generator().manual_seed(0)
    sentences = [(torch.randperm(PAD - 2, generator=generator)[:16] + 2).tolist() for _ in range(300)]
    copies = [{"input_ids": [*ids, 0], "labels": [*ids, 0]} for ids in sentences]
    model = trainer(tmp_path, wide_marian(width, heads), copies, **START, next_word_attention=True).model.eval()
    assert has_open_channel(model) and not is_trained(model)

    # The target begins three words into its source, so the diagonal alone would point at the wrong word.
    sources = torch.tensor(sentences[:50])
    attention = model(sources, decoder_input_ids=sources[:, 2:-1], output_attentions=True).cross_attentions[0]
    places = attention.mean(1).argmax(-1) - torch.arange(13)
    assert places.flatten().mode().values == 3
