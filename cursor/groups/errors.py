"""Why a group refuses a request."""

from tierlog.errors import Invalid, NotFound


class InvalidGroupId(Invalid):
    code = "invalid_group_id"


class UnknownGroup(NotFound):
    code = "unknown_group"


class GroupNotEmpty(Invalid):
    code = "group_not_empty"


class GroupFull(Invalid):
    code = "group_full"


class UnknownMember(Invalid):
    code = "unknown_member"


class MemberIdRequired(Invalid):
    """Join again with `member_id`."""

    code = "member_id_required"
    member_id = ""


class FencedInstance(Invalid):
    code = "fenced_instance"


class IllegalGeneration(Invalid):
    code = "illegal_generation"


class RebalanceInProgress(Invalid):
    code = "rebalance_in_progress"


class InconsistentProtocol(Invalid):
    code = "inconsistent_protocol"


class InvalidSessionTimeout(Invalid):
    code = "invalid_session_timeout"


class MetadataTooLarge(Invalid):
    code = "offset_metadata_too_large"


class StaleMemberEpoch(IllegalGeneration):
    code = "stale_member_epoch"


class FencedMemberEpoch(Invalid):
    code = "fenced_member_epoch"


class UnreleasedInstance(Invalid):
    code = "unreleased_instance"


class UnsupportedAssignor(Invalid):
    code = "unsupported_assignor"


class InvalidPattern(Invalid):
    code = "invalid_pattern"


class WrongGroupType(Invalid):
    code = "wrong_group_type"


class InvalidGroupSetting(Invalid):
    code = "invalid_group_setting"
