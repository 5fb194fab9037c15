"""Marian's loss, computed from the stock model's own weights with no work spent on padding."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import MarianMTModel, PreTrainedModel
from transformers.models.marian import modeling_marian

from .._upstream import activation_checkpointer, has_hooks
from . import kernels
from .kernels import dropout, linear
from .output_loss import packed_loss
from .packing import Packing, locate_tokens
from .sampled_softmax import sampled_loss

_STOCK_HOMES = (modeling_marian.__name__, "transformers.activations", "torch.nn.modules.")


def supports_model(model: PreTrainedModel) -> bool:
    """Return whether this is stock Marian. The fast path would skip an adapter, a hook or a subclass's code."""
    return (
        type(model) is MarianMTModel
        and not (model.config.encoder_layerdrop or model.config.decoder_layerdrop)
        and all(type(module).__module__.startswith(_STOCK_HOMES) for module in model.modules())
        and not any(has_hooks(module) for module in model.modules() if module is not model)
    )


def forward(
    model: MarianMTModel, smoothing: float, consistency: float, samples: int = 0, /, **batch: Tensor
) -> tuple[Tensor, ...]:
    """The summed loss, then each sentence's loss and NLL.

    With `consistency`, the batch's second half repeats its first, and the sum gains the divergence between the halves.
    With `samples`, the losses are estimated from the batch's targets and so many other pieces of the vocabulary.
    """
    encoder = model.model.encoder
    decoder = model.model.decoder
    slots = batch if "source_slots" in batch else locate_tokens(batch)
    source = Packing.of(batch["input_ids"].shape, slots["source_slots"])
    target = Packing.of(batch["labels"].shape, slots["target_slots"])
    source_mask = (source.row_of_slot < source.real_rows).view(source.shape)[:, None, None, :]
    decoder_ids = batch.get("decoder_input_ids")
    if decoder_ids is None:
        decoder_ids = model.prepare_decoder_input_ids_from_labels(batch["labels"])

    memory = _embed(encoder, batch["input_ids"], source)
    for layer in encoder.layers:
        memory = _run(layer, partial(_encoder_layer, layer, source, source_mask), memory)
    hidden = _embed(decoder, decoder_ids, target)
    for layer in decoder.layers:
        hidden = _run(layer, partial(_decoder_layer, layer, source, source_mask, target), hidden, memory)

    head = model.lm_head.weight, model.final_logits_bias[0]
    if samples:
        return sampled_loss(hidden, *head, batch["labels"], target, smoothing, consistency, samples)
    return packed_loss(hidden, *head, batch["labels"], target, smoothing, consistency)


def _run(layer: nn.Module, compute: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    checkpoint = activation_checkpointer(layer)
    return checkpoint(compute, *inputs) if checkpoint else compute(*inputs)


def _embed(half: Any, ids: Tensor, packing: Packing) -> Tensor:
    positions = functional.embedding(packing.positions, half.embed_positions.weight)
    hidden = positions.add(half.embed_tokens(packing.pack(ids)), alpha=half.embed_scale)
    return dropout(hidden, half.dropout * half.training)


def _encoder_layer(layer: Any, source: Packing, source_mask: Tensor, hidden: Tensor) -> Tensor:
    hidden = _self_attention(layer, hidden, source, source_mask)
    return _feed_forward(layer, hidden)


def _decoder_layer(
    layer: Any, source: Packing, source_mask: Tensor, target: Packing, hidden: Tensor, memory: Tensor
) -> Tensor:
    hidden = _self_attention(layer, hidden, target, None)
    attention = layer.encoder_attn
    (query,) = _project(attention, hidden, target, attention.q_proj)
    key, value = _project(attention, memory, source, attention.k_proj, attention.v_proj)
    update = _attend(attention, query, key, value, source_mask, target)
    hidden = layer.encoder_attn_layer_norm(dropout(update, layer.dropout * layer.training, hidden))
    return _feed_forward(layer, hidden)


def _self_attention(layer: Any, hidden: Tensor, packing: Packing, mask: Tensor | None) -> Tensor:
    attention = layer.self_attn
    query, key, value = _project(attention, hidden, packing, attention.q_proj, attention.k_proj, attention.v_proj)
    update = _attend(attention, query, key, value, mask, packing)
    return layer.self_attn_layer_norm(dropout(update, layer.dropout * layer.training, hidden))


def _project(attention: Any, hidden: Tensor, packing: Packing, *projections: nn.Linear) -> list[Tensor]:
    """Apply several projections as one product. Each result is (sentences, heads, length, head width)."""
    weight = torch.cat([projection.weight for projection in projections])
    bias = torch.cat([projection.bias for projection in projections])
    padded = packing.unpack(linear(hidden, weight, bias))
    heads = padded.unflatten(2, (len(projections), attention.num_heads, attention.head_dim))
    return [part.transpose(1, 2) for part in heads.unbind(2)]


def _attend(attention: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, packing: Packing) -> Tensor:
    """Attention and its output projection. With no mask it is causal, which also hides the target's padding."""
    mixed = kernels.attention(query, key, value, mask, attention.dropout * attention.training)
    return linear(packing.pack(mixed.transpose(1, 2).flatten(2)), attention.out_proj.weight, attention.out_proj.bias)


def _feed_forward(layer: Any, hidden: Tensor) -> Tensor:
    inner = linear(hidden, layer.fc1.weight, layer.fc1.bias)
    inner = inner.relu_() if isinstance(layer.activation_fn, nn.ReLU) else layer.activation_fn(inner)
    update = linear(dropout(inner, layer.activation_dropout * layer.training), layer.fc2.weight, layer.fc2.bias)
    return layer.final_layer_norm(dropout(update, layer.dropout * layer.training, hidden))
