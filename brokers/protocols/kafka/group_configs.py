"""A group's settings, in the requests about settings."""

from brokers.protocols.kafka.call import Call
from brokers.protocols.kafka.codes import Code, Refusal
from brokers.protocols.kafka.features import GROUP_VERSION
from cursor.groups.errors import InvalidGroupId, InvalidGroupSetting

GROUP_RESOURCE = 32


async def own_settings(call: Call, name: str) -> dict[str, str]:
    key = call.group(name)
    return await call.core.groups.settings(key) if _is_offered(call) else {}


async def alter_group(
    call: Call, name: str, changes: dict[str, str | None], dry_run: bool, detail: str
) -> None:
    refusal = Code.GROUP_AUTHORIZATION_FAILED
    async with call.administering("alter_group", name, refusal, dry_run, detail):
        if not _is_offered(call):
            needed = f"a group's settings need a cluster of format {GROUP_VERSION.from_format}"
            raise Refusal(Code.INVALID_CONFIG, needed)
        try:
            await call.core.share_groups.configure(call.group(name), changes, dry_run)
        except (InvalidGroupId, InvalidGroupSetting) as error:
            raise Refusal(Code.INVALID_CONFIG, str(error)) from None


def _is_offered(call: Call) -> bool:
    return call.core.cluster.format.current >= GROUP_VERSION.from_format
