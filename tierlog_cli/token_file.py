"""Tokens that are kept in files. No message quotes one."""

import os
from pathlib import Path

from metadata.tenancy.credentials import TOKEN_PATTERN
from tierlog.errors import Invalid, Unavailable
from tierlog_cli.config_file import read_text

ADMIN_TOKEN_FILE = "admin.token"


def read_token(path: Path) -> str:
    try:
        token = read_text(path).strip()
    except Invalid as error:
        raise Invalid(f"{path}: {error}") from None
    if not TOKEN_PATTERN.fullmatch(token):
        raise Invalid(
            f"{path} must hold one token and nothing else: 32 to 256 letters, digits, - and _"
        )
    return token


def own_admin_token(data_dir: Path) -> Path:
    """The file of `standalone` and `cluster`, which is made once. Hold the folder's lock."""
    from metadata.tenancy.credentials import new_secret

    path, draft = data_dir / ADMIN_TOKEN_FILE, data_dir / f"{ADMIN_TOKEN_FILE}.new"
    if path.exists():
        return path
    try:
        draft.unlink(missing_ok=True)
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            file.write(new_secret() + "\n")
            file.flush()
            os.fsync(file.fileno())
        draft.rename(path)
        # The cluster will keep its hash for good, so a crash must not lose the only copy.
        folder = os.open(data_dir, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    except OSError as error:
        raise Unavailable(f"cannot write {path}: {error.strerror}") from error
    return path
