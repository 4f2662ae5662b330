"""The rules for finding, adding and deleting a subject's versions. No I/O."""

import re

from msgspec import UNSET
from msgspec.structs import replace

from brokers.schemas.errors import Code, Refusal
from metadata.topics.pulsar_subjects import PULSAR_PREFIX
from metadata.topics.schemas import Mode, Registry, Subject, Version

SUBJECTS_MAX = 10_000
VERSIONS_MAX = 1000
SUBJECT_CHARS_MAX = 512
_LATEST = ("latest", "-1")


def check_subject_name(name: str) -> None:
    if not 0 < len(name) <= SUBJECT_CHARS_MAX or not name.isprintable():
        raise Refusal(
            Code.INVALID_SUBJECT,
            f"a subject's name has 1 to {SUBJECT_CHARS_MAX} printable characters",
        )


def check_unreserved(name: str) -> None:
    if name.startswith(PULSAR_PREFIX):
        raise Refusal(
            Code.NOT_PERMITTED,
            f"subjects that begin with {PULSAR_PREFIX} hold the schemas that Pulsar's records "
            "name, and change only through Pulsar's protocol and admin routes",
        )


def check_room(registry: Registry, name: str) -> None:
    if name not in registry.subjects and len(registry.subjects) >= SUBJECTS_MAX:
        raise Refusal(Code.NOT_PERMITTED, f"a namespace may have {SUBJECTS_MAX} subjects")


def check_mode(registry: Registry, name: str | None, action: str, *modes: Mode) -> None:
    if (mode := registry.mode_of(name)) not in modes:
        what = f"subject {name!r}" if name else "the registry"
        raise Refusal(
            Code.NOT_PERMITTED, f"{what} is in mode {mode}, and {action} takes {' or '.join(modes)}"
        )


def check_unused(registry: Registry, name: str | None) -> None:
    """For the change to import mode."""
    for subject in [registry.subject(name)] if name else registry.subjects.values():
        if subject.live:
            raise Refusal(
                Code.NOT_PERMITTED,
                f"subject {subject.name!r} has schemas: force=true imports beside them",
            )


def with_version(registry: Registry, name: str, version: Version) -> Subject:
    """In place of any that has its number."""
    check_room(registry, name)
    subject = registry.subject(name)
    others = [other for other in subject.versions if other.number != version.number]
    if len(others) >= VERSIONS_MAX:
        raise Refusal(Code.NOT_PERMITTED, f"a subject may have {VERSIONS_MAX} versions")
    return replace(subject, versions=tuple(sorted([*others, version], key=lambda v: v.number)))


def next_number(subject: Subject) -> int:
    return subject.versions[-1].number + 1 if subject.versions else 1


def versions_of(registry: Registry, name: str, deleted: bool = False) -> list[Version]:
    subject = registry.subject(name)
    versions = list(subject.versions) if deleted else subject.live
    if not versions:
        raise Refusal(Code.NO_SUBJECT, f"there is no subject {name!r}")
    return versions


def find_version(registry: Registry, name: str, wanted: str, deleted: bool = False) -> Version:
    if wanted in _LATEST:
        return versions_of(registry, name, deleted)[-1]
    if not re.fullmatch(r"[1-9][0-9]{0,9}", wanted):
        raise Refusal(Code.INVALID_VERSION, "a version is a number from 1 up, or 'latest'")
    for version in versions_of(registry, name, deleted):
        if version.number == int(wanted):
            return version
    raise Refusal(Code.NO_VERSION, f"subject {name!r} has no version {wanted}")


def users_of(registry: Registry, name: str, number: int, deleted: bool = False) -> list[int]:
    """The ids of the schemas that refer to this version."""
    users = (v for _, v in registry.all_versions() if deleted or v.deleted_ms is None)
    return sorted({user.id for user in users if (name, number) in user.uses})


def versions_to_delete(
    registry: Registry, name: str, wanted: str | None, permanent: bool
) -> list[Version]:
    """`wanted` is None for the whole subject. Deleting for good must follow a plain delete."""
    if wanted is None:
        what, chosen = f"subject {name!r}", versions_of(registry, name, deleted=True)
        too_early, too_late = Code.SUBJECT_NOT_DELETED, Code.SUBJECT_ALREADY_DELETED
    else:
        version = find_version(registry, name, wanted, permanent or wanted not in _LATEST)
        what, chosen = f"version {version.number} of {name!r}", [version]
        too_early, too_late = Code.VERSION_NOT_DELETED, Code.VERSION_ALREADY_DELETED
    live = [version for version in chosen if version.deleted_ms is None]
    if permanent and live:
        raise Refusal(too_early, f"delete {what} without permanent=true first")
    if not permanent and not live:
        raise Refusal(too_late, f"{what} is already deleted: permanent=true removes it for good")
    return chosen if permanent else live


def without(
    registry: Registry, name: str, doomed: list[Version], permanent: bool, now_ms: int
) -> Subject:
    subject, numbers = registry.subject(name), {version.number for version in doomed}
    versions = tuple(
        replace(version, deleted_ms=now_ms) if version.number in numbers else version
        for version in subject.versions
        if not (permanent and version.number in numbers)
    )
    subject = replace(subject, versions=versions)
    after = registry._replace(subjects=registry.subjects | {name: subject})
    for version in doomed:
        if users := users_of(after, name, version.number, deleted=permanent):
            raise Refusal(
                Code.REFERENCED, f"schema {users[0]} refers to version {version.number} of {name!r}"
            )
    if not versions:
        subject = replace(subject, mode=UNSET)
    return subject if subject.live else replace(subject, compatibility=None, normalize=UNSET)
