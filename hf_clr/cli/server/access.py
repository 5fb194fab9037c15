"""Where the server listens, and who may call it."""

import hmac
import ipaddress
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from urllib.parse import urlsplit

from ...config.declaring import Range, check_settings, setting
from ...errors import UsageError
from .limits import Refusal

KEY_VARIABLE = "HF_CLR_API_KEY"
DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 5000  # LibreTranslate's own, which its clients expect.
# What a browser says of a request from our own page, and of an address that the user typed.
_OWN_SITES = ("same-origin", "none")
_BACKLOG = 2048


@dataclass
class Address:
    """Where the server listens."""

    host: str = setting(
        DEFAULT_HOST,
        "The address to listen on. If other machines can reach it, you must set an API key in the environment "
        f"variable {KEY_VARIABLE}.",
    )
    port: int = setting(
        DEFAULT_PORT,
        "The port to listen on. Give 0 to take any free port.",
        Range(at_least=0, at_most=65535, whole=True),
    )

    def __post_init__(self) -> None:
        check_settings(self)


def listen(address: Address, has_key: bool) -> socket.socket:
    """Return a listening socket. Without an API key, it must be on a loopback address."""
    try:
        family, _, _, _, place = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError):
        raise UsageError(f"Cannot find the host {address.host!r}. Name an address of this machine.") from None
    if not (has_key or _is_loopback(str(place[0]))):
        raise UsageError(f"Other machines could reach {address.host}, so set an API key in {KEY_VARIABLE}.")
    try:
        listener = socket.create_server(place, family=family, backlog=_BACKLOG)
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        raise UsageError(f"Cannot listen on {address.host}, port {address.port}: {reason}.") from None
    # Connections inherit this. Without it, an answer's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}/" if listener.family == socket.AF_INET6 else f"http://{host}:{port}/"


@dataclass(frozen=True)
class Guard:
    """The checks of a request's sender. `host` is the name that the server was told to listen on."""

    host: str
    key: str | None = field(default=None, repr=False)

    def check_host(self, headers: Mapping[str, str]) -> None:
        """Refuse a site that has pointed its own name at this machine, which is called DNS rebinding."""
        if self.key:  # Such a site lacks the key, and real clients may know the machine by any name.
            return
        try:
            name = urlsplit(f"//{headers.get('host', '')}").hostname or ""
        except ValueError:
            name = ""
        if name not in ("localhost", self.host.lower()) and not _is_loopback(name):
            message = f"Call this server as localhost, or start it with a key in {KEY_VARIABLE}."
            raise Refusal(message, HTTPStatus.FORBIDDEN)

    def check_sender(self, headers: Mapping[str, str]) -> None:
        """Refuse another site's page. Any page may post a form here, but the browser then says where it is from."""
        self.check_host(headers)
        origin = headers.get("origin")
        is_foreign = origin is not None and origin.partition("://")[2] != headers.get("host")
        if is_foreign or headers.get("sec-fetch-site", "none") not in _OWN_SITES:
            raise Refusal("Another site's page may not call this server.", HTTPStatus.FORBIDDEN)

    def check_key(self, given: object) -> None:
        """Refuse a wrong API key, in a time that does not tell how much of it was right."""
        if self.key and not (isinstance(given, str) and hmac.compare_digest(_encoded(given), _encoded(self.key))):
            raise Refusal("Invalid API key.", HTTPStatus.FORBIDDEN)


def _encoded(key: str) -> bytes:
    return key.encode(errors="surrogatepass")


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False
