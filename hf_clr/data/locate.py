"""From what `--dataset_name` says (a folder, an archive or a Hub id) to a folder or a loaded data set."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import datasets
import huggingface_hub

from ..errors import UsageError, first_line
from .archives import extract, is_archive

logger = logging.getLogger(__name__)


def locate(name: str, config: str | None, pair_names: Sequence[str] = ()) -> Path | datasets.DatasetDict:
    """Return the folder, file or loaded data set that a name stands for.

    `pair_names`, such as en-de and then de-en, choose among a Hub repository's archives or configurations.
    """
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
    try:
        archive = _hub_archive(name, pair_names)
        if not archive:
            return _hub_dataset(name, config, pair_names)
    except Exception as error:  # The client has no common base for network, permission and format errors.
        raise UsageError(
            f"{name} is no local folder, and loading it from the Hub failed: {first_line(error)}. "
            "--dataset_name also takes a downloaded folder or archive."
        ) from error
    return extract(archive)


def _hub_archive(name: str, pair_names: Sequence[str]) -> Path | None:
    """Return the repository's archive for this pair of languages, if it has one.

    Repositories built on a loading script, which `datasets` no longer runs, keep the raw archive beside it.
    """
    if not pair_names:
        return None
    is_offline = datasets.config.HF_HUB_OFFLINE
    files = _cached_files(name) if is_offline else huggingface_hub.list_repo_files(name, repo_type="dataset")
    for pair in pair_names:
        archives = [file for file in files if is_archive(Path(file)) and pair in Path(file).name.lower()]
        if not archives:
            continue
        chosen, *others = archives
        if others:
            logger.warning("Of %s, %s is read. Not used: %s.", name, chosen, ", ".join(others))
        if is_offline:
            return Path(chosen)
        return Path(huggingface_hub.hf_hub_download(name, chosen, repo_type="dataset"))
    return None


def _cached_files(name: str) -> list[str]:
    with suppress(huggingface_hub.CacheNotFound):
        return sorted(
            str(file.file_path)
            for repository in huggingface_hub.scan_cache_dir().repos
            if (repository.repo_type, repository.repo_id) == ("dataset", name)
            for revision in repository.revisions
            if "main" in revision.refs
            for file in revision.files
        )
    return []


def _hub_dataset(name: str, config: str | None, pair_names: Sequence[str]) -> datasets.DatasetDict:
    """Load a Hub data set, trying both directions, since the Hub keeps a pair of languages under only one."""
    try:
        return datasets.load_dataset(name, config)
    except ValueError:
        for other in _other_configs(config, pair_names):
            with suppress(ValueError):
                loaded = datasets.load_dataset(name, other)
                logger.info("Reading the configuration %s of %s.", other, name)
                return loaded
        raise


def _other_configs(config: str | None, pair_names: Sequence[str]) -> list[str]:
    """Return the configurations to try in the place of `config`: the same, with each other name of the pair."""
    if not config:
        return list(pair_names)
    given = next((pair for pair in pair_names if pair in config), None)
    if not given:
        return []
    renamed = [config.replace(given, pair) for pair in pair_names]
    return [other for other in renamed if other != config]
