"""Start the server."""

import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Unpack

from ...config.values import build, resolve
from ...decoding.options import DecodingSettings, TextOptions
from ...errors import UsageError, require_extra
from ...keywords import TranslateKeywords
from .access import DEFAULT_HOST, DEFAULT_PORT, KEY_VARIABLE, Address, Guard, listen, url_of
from .languages import in_words

logger = logging.getLogger(__name__)

_EXTRA_MODULES = ("fastapi", "uvicorn", "python_multipart")


def serve(
    models: str | Path | Sequence[str | Path],
    *,
    host: str = DEFAULT_HOST,
    port: int = DEFAULT_PORT,
    on_ready: Callable[[str], object] | None = None,
    **options: Unpack[TranslateKeywords],
) -> None:
    """Answer LibreTranslate's HTTP API with saved models, as `hf-clr serve` does, until the process is interrupted.

    It needs the `serve` extra. If the environment variable `HF_CLR_API_KEY` is set, each request for a translation must
    include that key.

    Args:
        models: One or more models, each of which is a run's folder, a checkpoint, an export or a Hub id. Every
            direction in which a model translates is served.
        host: The address to listen on. One that other machines can reach needs the API key.
        port: The port. 0 takes a free one.
        on_ready: Called with the server's URL, once the models are loaded.
        **options: As for `Translator.load`. They apply to every model.

    Example:
        ```python
        hf_clr.serve("out/demo", port=5000, num_beams=4)
        ```
    """
    for module in _EXTRA_MODULES:
        require_extra(module, "serve", "serve")
    names = [str(models)] if isinstance(models, str | Path) else [*map(str, models)]
    if not names:
        raise UsageError("Name at least one model to serve.")
    values = resolve({**options, "host": host, "port": port}, Address, DecodingSettings, TextOptions)
    if "n_best" in values:
        raise UsageError("serve takes no n_best, since each request asks for its own `alternatives`.")
    address = build(Address, values)
    guard = Guard(address.host, os.environ.get(KEY_VARIABLE, "").strip() or None)

    # A wrong address is refused before the slow imports, and an early client waits for the models.
    with listen(address, has_key=bool(guard.key)) as listener:
        from .app import make_server
        from .models import load_models

        served = load_models(names, values)
        server = make_server(served, guard, min(model.lanes for model in served.values()))
        logger.info("Translating %s. Ctrl-C stops the server.", in_words(served))
        if on_ready:
            on_ready(url_of(listener))
        server.run([listener])
