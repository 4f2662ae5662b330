"""CONNECT, which signs the client in."""

from importlib.metadata import version

from brokers.protocols.pulsar.errors import error_fields
from brokers.protocols.pulsar.frames import UNCHUNKED_BYTES_MAX, Frame, command_frame
from brokers.protocols.pulsar.messages import Kind, Message, text_of
from brokers.protocols.pulsar.session import Session
from tierlog.errors import Invalid, TierlogError, Unauthenticated

PROTOCOL_VERSION = 21
_SERVER = f"tierlog {version('tierlog')}"
_CLIENT_CHARS_MAX = 100


async def connect(session: Session, request: Message) -> list[Frame]:
    try:
        if session.sign_in.pending:
            await _sign_in(session, request)
        if session.core.cluster.format.current < 2:
            raise Invalid("Pulsar's protocol needs format 2: run `tierlog upgrade`")
    except TierlogError as error:
        return [command_frame(Kind.ERROR, request_id=-1, **error_fields(error))]
    session.client = text_of(request.client_version[:_CLIENT_CHARS_MAX]) or "unknown"
    connected = command_frame(
        Kind.CONNECTED,
        server_version=_SERVER,
        protocol_version=min(request.protocol_version, PROTOCOL_VERSION),
        max_message_size=UNCHUNKED_BYTES_MAX,
        features={"partitions_without_creation": True},
    )
    return [connected]


async def _sign_in(session: Session, request: Message) -> None:
    access = session.core.access
    try:
        if request.original_principal:
            raise Unauthenticated("a Pulsar proxy cannot sign in for its client")
        if request.auth_method == b"token":
            caller = access.by_token(request.auth_data)
        elif request.auth_method == b"basic":
            login, _, secret = request.auth_data.partition(b":")
            caller = await access.by_password(text_of(login), secret)
        else:
            raise Unauthenticated("sign in with a token, or with basic authentication")
    except Unauthenticated as error:
        await session.sign_in.fail(error)
        raise
    session.sign_in.succeed(caller)
