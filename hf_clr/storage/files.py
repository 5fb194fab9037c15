"""Files and folders that appear whole or not at all."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import UsageError, first_line


@contextmanager
def staged(final: Path) -> Iterator[Path]:
    """Give a path to write a file or a folder at. It becomes `final` if the block ends well."""
    final.parent.mkdir(parents=True, exist_ok=True)
    # The leading underscore keeps a leftover out of `push_to_hub`.
    draft = final.with_name(f"_partial-{os.getpid()}-{final.name}")
    try:
        yield draft
        publish(draft, final)
    finally:
        remove(draft)


def publish(draft: Path, final: Path) -> None:
    """Flush a finished file or folder to disk, then rename it: a machine may lose power at any moment."""
    for path in [draft, *draft.rglob("*")]:
        if path.is_file():
            with path.open("rb+") as file:
                os.fsync(file.fileno())
    if draft.is_dir() and final.is_dir():
        discard(final)
    draft.replace(final)


def discard(folder: Path) -> None:
    """Delete a folder without ever leaving half of it under its own name."""
    doomed = folder.with_name(f"_partial-old-{folder.name}")
    remove(doomed)
    remove(folder.rename(doomed))


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    with staged(path) as draft:
        draft.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    """A stored mapping. A file that is cut short, or holds anything else, is refused by name."""
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is damaged: {first_line(error)}.") from None
    if not isinstance(content, dict):
        raise UsageError(f"{path} is damaged: it should hold a JSON object.")
    return content


def has_text(path: Path, text: str) -> bool:
    return path.is_file() and text.encode() in path.read_bytes()


def copy_folder(folder: Path, target: Path) -> None:
    with staged(target) as draft:
        shutil.copytree(folder, draft)
