"""From what `--dataset_name` says (a folder, an archive or a Hub id) to a folder or a loaded data set."""

import io
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

import datasets
import huggingface_hub

from ..errors import UsageError, first_line
from .cache import cached_folder, file_fingerprint

_ARCHIVE = re.compile(r"\.(zip|tar|tgz|tar\.(gz|bz2|xz))$", re.IGNORECASE)


def locate(name: str, config: str | None, choose_archive: Callable[[str], bool]) -> Path | datasets.DatasetDict:
    """`choose_archive` says whether an archive in a Hub repository, given by its file name, is the wanted corpus."""
    path = Path(name).expanduser()
    if is_archive(path) and path.is_file():
        path = extract(path)
    if (path / datasets.config.DATASETDICT_JSON_FILENAME).is_file():
        return datasets.load_from_disk(str(path))
    if (path / datasets.config.DATASET_STATE_JSON_FILENAME).is_file() and any(path.glob("*.arrow")):
        return datasets.DatasetDict(train=datasets.load_from_disk(str(path)))
    if path.exists():
        return path
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) or is_archive(path) or path.parent.is_dir():
        raise UsageError(f"There is no folder or archive {name}. A Hub id has the form owner/name.")
    return _from_hub(name, config, choose_archive)


def is_archive(path: Path) -> bool:
    return bool(_ARCHIVE.search(path.name))


def extract(archive: Path) -> Path:
    """Unpack into the cache, and never outside it."""

    def unpack(folder: Path) -> None:
        try:
            if archive.suffix.lower() == ".zip":
                with zipfile.ZipFile(archive) as members:
                    _require_room(archive, sum(member.file_size for member in members.infolist()), folder)
                    members.extractall(folder)
            else:
                with tarfile.open(archive) as bundle:
                    _require_room(archive, sum(_copied_size(bundle, member) for member in bundle), folder)
                    _copy_files(bundle, folder.resolve())
        # zipfile reports a password as a RuntimeError, and tarfile a link to the outside as a KeyError.
        except (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, OSError, RuntimeError, KeyError) as error:
            raise UsageError(f"Cannot unpack {archive}: {first_line(error)}.") from error

    return cached_folder("unpacked", file_fingerprint(archive), unpack)


def _copied_size(bundle: tarfile.TarFile, member: tarfile.TarInfo) -> int:
    """A link becomes a copy of its file, though its own size is zero."""
    is_link = member.issym() or member.islnk()
    return content.seek(0, io.SEEK_END) if is_link and (content := bundle.extractfile(member)) else member.size


def _copy_files(bundle: tarfile.TarFile, folder: Path) -> None:
    """Write plain files only. `extractall` is safe only from Python 3.11.4 on, and Debian 12 has 3.11.2."""
    for member in bundle:
        target = (folder / member.name.lstrip("/")).resolve()
        if not target.is_relative_to(folder):
            raise tarfile.TarError(f"{member.name} lies outside the archive")
        if content := bundle.extractfile(member):
            target.parent.mkdir(parents=True, exist_ok=True)
            with content, target.open("wb") as file:
                shutil.copyfileobj(content, file)


def _require_room(archive: Path, size: int, folder: Path) -> None:
    if size > shutil.disk_usage(folder).free:
        raise UsageError(f"{archive} unpacks to {size // 2**20:,} MB, more than {folder.parent} has room for.")


def _from_hub(name: str, config: str | None, choose_archive: Callable[[str], bool]) -> Path | datasets.DatasetDict:
    try:
        files = [] if datasets.config.HF_HUB_OFFLINE else huggingface_hub.list_repo_files(name, repo_type="dataset")
        # Repositories built on a loading script, which `datasets` no longer runs, keep the raw archive beside it.
        archives = [file for file in files if is_archive(Path(file)) and choose_archive(Path(file).name)]
        if not archives:
            return datasets.load_dataset(name, config)
        archive = huggingface_hub.hf_hub_download(name, archives[0], repo_type="dataset")
    except Exception as error:  # The client has no common base for network, permission and format errors.
        raise UsageError(
            f"{name} is no local folder, and loading it from the Hub failed: {first_line(error)}. "
            "--dataset_name also takes a downloaded folder or archive."
        ) from error
    return extract(Path(archive))
