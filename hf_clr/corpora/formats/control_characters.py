"""Take out of XML the control characters that it does not allow, and that Word leaves in translation memories."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain

# A NUL byte is not among them: it is a sign of damage.
_CONTROL = re.compile(r"[\x01-\x08\x0b\x0c\x0e-\x1f]|&#(?:x0{0,6}(?P<hex>1?[\da-fA-F])|0{0,6}(?P<decimal>[123]?\d));")
_LONGEST_REFERENCE = 12
# Word's end of a cell, its line, page and column breaks, and its no-break hyphen. The others leave nothing.
_MEANINGS = {0x07: " ", 0x0B: " ", 0x0C: " ", 0x0E: " ", 0x1E: "-"}


class ControlFilter:
    """Passes a file's bytes on in their own encoding. `count` is how many characters it has taken out."""

    def __init__(self) -> None:
        self.count = 0

    def filtered(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        rest = iter(chunks)
        first = next(rest, b"")
        # The parser does the decoding. Latin-1 leaves the bytes of any encoding that extends ASCII as they are.
        found = json.detect_encoding(first)
        encoding = found if found.startswith("utf-16") else "latin-1"
        texts = codecs.iterdecode(chain([first], rest), encoding, "surrogatepass")
        return codecs.iterencode(self._replaced(texts), encoding, "surrogatepass")

    def _replaced(self, texts: Iterable[str]) -> Iterator[str]:
        waiting = ""
        for text in texts:
            text = waiting + text
            # A reference may go on in the next chunk.
            cut = text.rfind("&", -_LONGEST_REFERENCE)
            waiting = "" if cut < 0 else text[cut:]
            yield _CONTROL.sub(self._meaning, text.removesuffix(waiting))
        yield _CONTROL.sub(self._meaning, waiting)

    def _meaning(self, found: re.Match[str]) -> str:
        if found["hex"]:
            code = int(found["hex"], 16)
        elif found["decimal"]:
            code = int(found["decimal"])
        else:
            code = ord(found[0])
        if code >= ord(" ") or chr(code) in "\t\n\r":
            return found[0]
        self.count += 1
        return _MEANINGS.get(code, "")
