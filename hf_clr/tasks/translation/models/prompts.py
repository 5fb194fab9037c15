"""Ask a decoder-only model for a translation, in its own chat template where it has one."""

from dataclasses import replace
from typing import Any

import pyarrow as pa

from ....errors import UsageError, first_line
from ....models.output_loss import IGNORED_LABEL
from .encoding import Encoder
from .profile import TextProfile

# In a stored prompt, it stands for the instruction and the source.
MESSAGE = "{message}"
_ANSWER = "{answer}"


def apply_prompt(tokenizer: Any, generation: Any, profile: TextProfile) -> TextProfile:
    """Set the tokens that end a translation, and return the profile with its prompt and its instruction.

    A stored prompt is kept, since some templates write today's date.
    """
    prompt, end = _from_template(tokenizer) if tokenizer.chat_template else _plain(tokenizer)
    if end is None:
        raise UsageError("This model's tokenizer has no token to end a translation with.")
    own = generation.eos_token_id if isinstance(generation.eos_token_id, list) else [generation.eos_token_id]
    # Until it is trained, a model with no template writes on, line after line.
    line_ends = [] if tokenizer.chat_template else tokenizer("\n", add_special_tokens=False)["input_ids"][-1:]
    generation.eos_token_id = [*dict.fromkeys(token for token in (end, *own, *line_ends) if token is not None)]
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.convert_ids_to_tokens(end)
    generation.pad_token_id = tokenizer.pad_token_id
    profile = replace(profile, prompt=profile.prompt or prompt)
    return profile.with_instruction() if profile.source_lang and profile.target_lang else profile


def _plain(tokenizer: Any) -> tuple[str, int | None]:
    start = tokenizer.bos_token if tokenizer("a")["input_ids"][:1] == [tokenizer.bos_token_id] else ""
    return f"{start}{MESSAGE}\n", tokenizer.eos_token_id


def _from_template(tokenizer: Any) -> tuple[str, int | None]:
    """The prompt, and the token that ends the model's turn."""
    turns = [{"role": "user", "content": MESSAGE}, {"role": "assistant", "content": _ANSWER}]
    options = {"tokenize": False, "enable_thinking": False}
    try:
        prompt = tokenizer.apply_chat_template(turns[:1], add_generation_prompt=True, **options)
        ending = tokenizer.apply_chat_template(turns, **options).rpartition(_ANSWER)[2]
    except Exception as error:  # A template may raise what it likes.
        raise UsageError(f"This model's chat template takes no plain message: {first_line(error)}.") from error
    if prompt.count(MESSAGE) != 1:
        raise UsageError("This model's chat template does not show the user's message once, as it is.")
    tokens = tokenizer(ending, add_special_tokens=False)["input_ids"]
    return prompt, next((token for token in tokens if token in _special_ids(tokenizer)), tokenizer.eos_token_id)


def _special_ids(tokenizer: Any) -> set[int]:
    return {token for token, added in tokenizer.added_tokens_decoder.items() if added.special}


class PromptEncoder(Encoder):
    """A source becomes a whole prompt, and a row is that with its target, of which only the target counts."""

    def __init__(self, tokenizer: Any, prompt: str, prefix: str, end: int) -> None:
        super().__init__(tokenizer, prefix)
        self.end, self.id_type = end, pa.int32()
        self._before, _, self._after = prompt.partition(MESSAGE)
        self._special = _special_ids(tokenizer)
        self._controls = {token: tokenizer.convert_ids_to_tokens(token) for token in self._special}

    def sources(self, texts: list[str]) -> list[list[int]]:
        messages = [self.prefix + text.removeprefix(self.prefix) for text in texts]
        rows = self._ids([self._before + message + self._after for message in messages], as_text=False)
        for index, message in enumerate(messages):
            if any(token in message for token in self._controls.values()):  # It must not end the user's turn.
                before, after = self._ids([self._before, self._after], as_text=False)
                rows[index] = before + self._ids([message], as_text=True)[0] + after
        return rows

    def targets(self, texts: list[str]) -> list[list[int]]:
        return [[*ids, self.end] for ids in self._ids(texts, as_text=True)]

    def columns(self, sources: pa.ListArray, targets: pa.ListArray) -> list[pa.ListArray]:
        rows = [*map(self.row, sources.to_pylist(), targets.to_pylist())]
        return [pa.array([row[name] for row in rows], pa.list_(pa.int32())) for name in ("input_ids", "labels")]

    def row(self, source: list[int], target: list[int]) -> dict[str, list[int]]:
        return {"input_ids": source + target, "labels": [IGNORED_LABEL] * len(source) + target}

    def decode(self, rows: list[list[int]]) -> list[str]:
        bare = [[token for token in row if token not in self._special] for row in rows]
        texts = (text.strip() for text in self.tokenizer.batch_decode(bare, clean_up_tokenization_spaces=False))
        # A line's end may be inside a longer token.
        return [text if self.tokenizer.chat_template else text.partition("\n")[0].rstrip() for text in texts]

    def _ids(self, texts: list[str], as_text: bool) -> list[list[int]]:
        options = {"add_special_tokens": False, "split_special_tokens": as_text, "verbose": False}
        return self.tokenizer(texts, **options)["input_ids"] if texts else []


def usage_without_us(profile: TextProfile) -> str:
    """Python, for the model's card."""
    before, _, after = str(profile.prompt).partition(MESSAGE)
    return f"""from transformers import AutoModelForCausalLM, AutoTokenizer

folder, source = ".", "Your sentence."
tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)
prompt = {before + profile.prefix!r} + source + {after!r}
inputs = tokenizer(prompt, add_special_tokens=False, return_tensors="pt")
output = model.generate(**inputs)[0, inputs.input_ids.shape[1] :]
print(tokenizer.decode(output, skip_special_tokens=True).strip())"""
