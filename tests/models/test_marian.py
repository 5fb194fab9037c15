import pytest
import torch
from helpers import PAD, collate, marian, rows, trainer, weights
from hypothesis import given
from hypothesis import strategies as st
from peft import LoraConfig, get_peft_model
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import MarianMTModel

from hf_clr.models import fast_marian, kernels, output_loss
from hf_clr.models.marian import build_marian


def loss_and_gradients(model, batch, smoothing, fast):
    model.zero_grad()
    if fast:
        loss = fast_marian.forward(model, smoothing, 0, **batch)[0]
    else:
        logits, labels = model(**batch).logits.flatten(0, 1).float(), batch["labels"].flatten()
        loss = torch.nn.functional.cross_entropy(logits, labels, label_smoothing=smoothing, reduction="sum")
    loss.backward()
    return torch.cat(
        [loss.detach()[None], *(weight.grad.flatten() for weight in model.parameters() if weight.requires_grad)]
    )


@pytest.mark.slow
@given(
    st.integers(1, 40), st.integers(0, 99), st.sampled_from([0, 0.1]), st.sampled_from(["relu", "swish"]), st.booleans()
)
def test_fast_path_equals_the_stock_model(count, seed, smoothing, activation, tied):
    model = marian(activation_function=activation, share_encoder_decoder_embeddings=tied, tie_word_embeddings=tied)
    model.final_logits_bias.normal_()
    batch = collate(rows(count, seed))
    batch["labels"][0, 0] = -100 if seed % 2 else batch["labels"][0, 0]
    with pytest.MonkeyPatch.context() as patch:  # So that even these batches take several chunks.
        patch.setattr(output_loss, "_CPU_CHUNK_LOGITS", 0)
        patch.setattr(output_loss, "_MIN_CHUNK_TOKENS", 48)
        fast, plain = (loss_and_gradients(model, batch, smoothing, fast) for fast in (True, False))
    torch.testing.assert_close(fast, plain, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_fast_path_under_autocast_is_close_to_float32(dtype):
    model, batch = marian(), collate(rows())
    exact = loss_and_gradients(model, batch, 0.1, fast=False)
    with torch.autocast("cpu", dtype):
        rounded = loss_and_gradients(model, batch, 0.1, fast=True)
    assert (rounded - exact)[1:].norm() < 0.03 * exact[1:].norm() and abs(rounded[0] / exact[0] - 1) < 0.01


def test_bf16_products_on_a_cpu_do_not_follow_the_shape_of_a_batch():
    """oneDNN keeps a kernel for each shape of product, so memory would grow with each new shape of batch."""

    class Products(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            if operation.__name__.split(".")[0].endswith("mm") and args[-1].dtype == torch.bfloat16:
                shapes.add(tuple(matrix.shape for matrix in args[-2:]))
            return operation(*args, **kwargs or {})

    model, shapes, counts = marian(), set(), []
    for sentences, length in [(6, 7), (4, 11), (3, 15), (5, 10)]:  # Each has from 32 to 63 tokens.
        batch = collate([{"input_ids": [5] * length, "labels": [6] * length}] * sentences)
        with Products():
            with torch.autocast("cpu", torch.bfloat16):
                loss = fast_marian.forward(model, 0.1, 0, **batch)[0]
            loss.backward()
        counts.append(len(shapes))
    assert counts[0] > 0 and len(set(counts)) == 1


@pytest.mark.parametrize("rate", [0.1, 0.3])
def test_dropout_has_its_rate_and_follows_the_seed(rate):
    def draw(seed):
        torch.manual_seed(seed)
        return kernels.dropout(torch.ones(501, 401), rate)

    assert (draw(0) == 0).float().mean() == pytest.approx(rate, abs=0.004)
    assert draw(0).mean() == pytest.approx(1, abs=0.006)
    assert torch.equal(draw(0), draw(0)) and not torch.equal(draw(0), draw(1))


def test_activation_checkpointing_changes_nothing_and_the_fast_path_leaves(tmp_path):
    runs = [
        trainer(tmp_path, marian(0.2), max_tokens=50, max_steps=4, gradient_checkpointing=on) for on in (False, True)
    ]
    for run in runs:
        torch.manual_seed(1)
        run.train()
        assert run.uses_fast_path and "forward" not in vars(run.model)
    torch.testing.assert_close(weights(runs[0].model), weights(runs[1].model))


def test_subclasses_adapters_and_hooks_take_the_plain_path():
    class Mine(MarianMTModel):
        pass

    hooked = marian()
    hooked.model.encoder.layers[0].fc1.register_forward_hook(lambda *_: None)
    adapted = get_peft_model(marian(), LoraConfig(target_modules=["q_proj"]))
    assert fast_marian.supports_model(marian())
    assert not any(map(fast_marian.supports_model, [Mine(marian().config), hooked, adapted, adapted.get_base_model()]))


def test_a_saved_model_is_the_trained_one_and_pad_stays_zero(tmp_path):
    model, batch = marian(), collate(rows())
    for stage in ("scratch", "tuned"):
        run = trainer(tmp_path, model, max_steps=5, learning_rate=1e-2, weight_decay=0.1, label_smoothing_factor=0.1)
        run.train()
        run.save_model(tmp_path / stage)
        model = MarianMTModel.from_pretrained(tmp_path / stage)
        assert torch.equal(model(**batch).logits, run.model.eval()(**batch).logits)
        assert not model.model.shared.weight[PAD].any()


@pytest.mark.parametrize(
    ("name", "shape"),
    [("tiny", (3, 128, 512)), ("small", (3, 256, 1024)), ("iwslt", (6, 512, 1024)), ("base", (6, 512, 2048))],
)
def test_architectures(name, shape):
    with torch.device("meta"):
        config = build_marian(name, 50).config
    assert (config.decoder_layers, config.d_model, config.encoder_ffn_dim) == shape


def test_an_architecture_may_be_written_as_its_sizes():
    config = build_marian("1X320x96", 30).config
    assert (config.encoder_layers, config.decoder_layers, config.d_model, config.decoder_ffn_dim) == (1, 1, 320, 96)
    assert config.encoder_attention_heads == 5
