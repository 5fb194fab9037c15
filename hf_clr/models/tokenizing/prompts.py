"""Ask a decoder-only model for a translation, in its own chat template where it has one."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from ...data.languages import standard_language
from ...errors import UsageError, first_line
from ..profile import TextProfile
from .encoding import Encoder

if TYPE_CHECKING:
    from transformers import GenerationConfig, PreTrainedTokenizerBase

# In a stored prompt, it stands for the instruction and the source.
MESSAGE = "{message}"
_ANSWER = "{answer}"


class _Conversation(NamedTuple):
    """How a model frames one request and its answer.

    Attributes:
        prompt: All that comes before the answer, with `MESSAGE` in the place of the request.
        answer_start: The spaces between the two, which a tokenizer joins to the answer. None with no template.
        end: The token that ends the answer.
        names_languages: Whether the template takes the languages as fields, and writes the instruction itself.
    """

    prompt: str
    answer_start: str | None
    end: int | None
    names_languages: bool = False


def apply_prompt(
    tokenizer: "PreTrainedTokenizerBase", generation: "GenerationConfig", profile: TextProfile
) -> TextProfile:
    """Set the tokens that end a translation, and return the profile with its prompt and its instruction."""
    conversation = _from_template(tokenizer, profile) if tokenizer.chat_template else _plain(tokenizer)
    end = conversation.end
    if end is None:
        raise UsageError("This model's tokenizer has no token to end a translation with.")
    own_ends = generation.eos_token_id if isinstance(generation.eos_token_id, list) else [generation.eos_token_id]
    # Until it is trained, a model with no template writes on, line after line.
    line_ends = [] if tokenizer.chat_template else tokenizer("\n", add_special_tokens=False)["input_ids"][-1:]
    ends = [token for token in (end, *own_ends, *line_ends) if token is not None]
    generation.eos_token_id = list(dict.fromkeys(ends))
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.convert_ids_to_tokens(end)
    generation.pad_token_id = tokenizer.pad_token_id

    # A stored prompt is kept, since some templates write today's date. One that names the languages follows them.
    if conversation.names_languages or not profile.prompt:
        profile = replace(profile, prompt=conversation.prompt, answer_start=conversation.answer_start)
    if conversation.names_languages:
        return profile.with_instruction("")
    return profile.with_instruction() if profile.source_lang and profile.target_lang else profile


def _plain(tokenizer: "PreTrainedTokenizerBase") -> _Conversation:
    start = tokenizer.bos_token if tokenizer("a")["input_ids"][:1] == [tokenizer.bos_token_id] else ""
    return _Conversation(f"{start}{MESSAGE}\n", None, tokenizer.eos_token_id)


def _from_template(tokenizer: "PreTrainedTokenizerBase", profile: TextProfile) -> _Conversation:
    """Work out how the chat template frames a request and its answer.

    It renders a whole conversation, since a template's generation prompt may stop short of where an answer begins.
    """
    cause = ""
    for request in _requests(profile):
        turns = [{"role": "user", "content": request}, {"role": "assistant", "content": _ANSWER}]
        try:
            whole = tokenizer.apply_chat_template(turns, tokenize=False, enable_thinking=False)
        except Exception as error:  # A template may raise what it likes.
            cause = first_line(error)
            continue
        before, has_answer, after = whole.partition(_ANSWER)
        if before.count(MESSAGE) != 1 or not has_answer:
            cause = "it does not show the message once, as it is, and then the answer"
            continue
        prompt = before.rstrip(" ")
        answer_start = before[len(prompt) :]
        return _Conversation(prompt, answer_start, _end_token(tokenizer, after), names_languages=request != MESSAGE)
    if profile.source_lang and profile.target_lang:
        request = f"a request to translate {profile.source_lang} to {profile.target_lang}"
        raise UsageError(f"This model's chat template does not take {request}: {cause}.")
    raise UsageError(f"This model's chat template takes no plain message: {cause}. Name both languages.")


def _requests(profile: TextProfile) -> Iterator[str | list[dict[str, str]]]:
    """Yield a plain message, and then one with the languages as fields, as TranslateGemma takes it."""
    yield MESSAGE
    if profile.source_lang and profile.target_lang:
        # A template may know a language, and not the region that the corpus names.
        sources = dict.fromkeys([profile.source_lang, standard_language(profile.source_lang)])
        targets = dict.fromkeys([profile.target_lang, standard_language(profile.target_lang)])
        for source, target in product(sources, targets):
            yield [{"type": "text", "source_lang_code": source, "target_lang_code": target, "text": MESSAGE}]


def _end_token(tokenizer: "PreTrainedTokenizerBase", after_answer: str) -> int | None:
    """Return the first marker that follows the answer. Not every tokenizer calls its markers special."""
    markers = {token for token, added in tokenizer.added_tokens_decoder.items() if added.content.strip()}
    tokens = tokenizer(after_answer, add_special_tokens=False)["input_ids"]
    return next((token for token in tokens if token in markers), tokenizer.eos_token_id)


class PromptEncoder(Encoder):
    """The encoder for a decoder-only model.

    A source becomes a whole prompt. A row is the prompt and then the target, and only the target counts in the loss.
    """

    def __init__(self, tokenizer: "PreTrainedTokenizerBase", profile: TextProfile, end: int) -> None:
        super().__init__(tokenizer, profile.prefix)
        self.end = end
        self.id_type = pa.int32()
        self._before, _, self._after = str(profile.prompt).partition(MESSAGE)
        self._answer_start = profile.answer_start
        special = [token for token, added in tokenizer.added_tokens_decoder.items() if added.special]
        self._special = {end, *special}
        self._controls = {token: tokenizer.convert_ids_to_tokens(token) for token in self._special}

    def sources(self, texts: list[str]) -> list[list[int]]:
        messages = [self.prefix + text.removeprefix(self.prefix) for text in texts]
        rows = self._ids([self._before + message + self._after for message in messages], as_text=False)
        for index, message in enumerate(messages):
            if self._has_marker(message):  # It must not end the user's turn.
                before, after = self._ids([self._before, self._after], as_text=False)
                rows[index] = before + self._ids([message], as_text=True)[0] + after
        return rows

    def targets(self, texts: list[str]) -> list[list[int]]:
        """Return each target's ids, with the end token.

        With a chat template they are encoded in its context, since some tokenizers begin a lone text with a space.
        """
        if self._answer_start is None:
            return [[*ids, self.end] for ids in self._ids(texts, as_text=True)]
        (context,) = self._ids([self._after], as_text=False)
        rows = []
        in_context = self._ids([self._after + self._answer_start + text for text in texts], as_text=False)
        for text, ids in zip(texts, in_context, strict=True):
            is_apart = ids[: len(context)] == context and not self._has_marker(text)
            own = ids[len(context) :] if is_apart else self._ids([text], as_text=True)[0]
            rows.append([*own, self.end])
        return rows

    def columns(self, sources: pa.ListArray, targets: pa.ListArray) -> list[pa.ListArray]:
        pairs = zip(sources.to_pylist(), targets.to_pylist(), strict=False)
        rows = [self.row(source, target) for source, target in pairs]
        return [pa.array([row[name] for row in rows], pa.list_(pa.int32())) for name in ("input_ids", "labels")]

    def row(self, source: list[int], target: list[int]) -> dict[str, list[int]]:
        from ..output_loss import IGNORED_LABEL  # It imports torch, which an export does without.

        return {"input_ids": source + target, "labels": [IGNORED_LABEL] * len(source) + target}

    def decode(self, rows: list[list[int]]) -> list[str]:
        bare = [[token for token in row if token not in self._special] for row in rows]
        texts = (text.strip() for text in self.tokenizer.batch_decode(bare, clean_up_tokenization_spaces=False))
        # A line's end may be inside a longer token.
        return [text if self.tokenizer.chat_template else text.partition("\n")[0].rstrip() for text in texts]

    def _has_marker(self, text: str) -> bool:
        return any(marker in text for marker in self._controls.values())

    def _ids(self, texts: list[str], as_text: bool) -> list[list[int]]:
        options: dict[str, Any] = {"add_special_tokens": False, "split_special_tokens": as_text, "verbose": False}
        return self.tokenizer(texts, **options)["input_ids"] if texts else []


def usage_without_us(profile: TextProfile) -> str:
    """Return Python code for the model's card, which translates with transformers alone."""
    before, _, after = str(profile.prompt).partition(MESSAGE)
    return f"""from transformers import AutoModelForCausalLM, AutoTokenizer

folder, source = ".", "Your sentence."
tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)
prompt = {before + profile.prefix!r} + source + {after!r}
inputs = tokenizer(prompt, add_special_tokens=False, return_tensors="pt")
output = model.generate(**inputs)[0, inputs.input_ids.shape[1] :]
print(tokenizer.decode(output, skip_special_tokens=True).strip())"""
