"""Fetch a model's files from the hub, and say why if it refuses."""

import functools
from pathlib import Path

from lesion.errors import LesionError


@functools.cache
def downloaded(name: str, revision: str | None, wanted: tuple[str, ...]) -> Path:
    from huggingface_hub import snapshot_download

    # Subfolders and "consolidated" files hold the same weights again, for other libraries.
    unwanted = ["*/*.safetensors*", "*/*.json", "*/*.model", "consolidated*"]
    try:
        return Path(
            snapshot_download(
                name, revision=revision, allow_patterns=list(wanted), ignore_patterns=unwanted
            )
        )
    except Exception as error:
        if (cause := _why_refused(error, name, revision)) is None:
            raise
        raise LesionError(f"can't load the model {name!r}: {cause}") from error


def _why_refused(error: BaseException, name: str, revision: str | None) -> str | None:
    from huggingface_hub import errors

    not_cached = isinstance(error, errors.LocalEntryNotFoundError)
    if not_cached and error.__cause__:  # It looked in its cache since something else had failed.
        error = error.__cause__
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, errors.GatedRepoError):
        return f"it is gated. Ask for access at huggingface.co/{name}, then run `hf auth login`"
    if isinstance(error, errors.RevisionNotFoundError):
        return f"the hub has no branch, tag or commit {revision or 'main'!r} of it"
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return "no such folder, and no such model on the hub. If it is private, run `hf auth login`"
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "it hasn't been downloaded in full, and HF_HUB_OFFLINE forbids that"
    if status is not None:
        meaning = {401: "the token isn't valid", 403: "access is denied", 429: "too many requests"}
        return f"no such folder, and the hub answers {status} ({meaning.get(status, 'an error')})"
    if not_cached:
        cause = str(error).strip().partition("\n")[0]
        return f"it hasn't been downloaded in full, and the hub can't be reached ({cause})"
    return None
