"""Keeps the credentials in a server's or a remote's address out of everything that is printed or stored."""

import re
from urllib.parse import unquote

# Up to the last `@`, since people leave `@` and `/` unescaped in passwords; but a port and a path are no password.
_LOGIN = re.compile(r"(?<=://)(?:[^\s/:@]*:(?!\d+/)\S*|[^\s/]*)@")
_QUERY = re.compile(r"(://[^\s?]*)\?[^\s'\"]*")


def redact(text: str) -> str:
    """The text with every address in it stripped of its login and its query, where signed addresses keep a token."""
    return _QUERY.sub(r"\1", _LOGIN.sub("", text))


def split_login(address: str) -> tuple[str, tuple[str, str] | None]:
    """An HTTP address without its user and password, and those two. Libraries quote the address in their errors."""
    if not address.startswith(("http://", "https://")) or not (login := _LOGIN.search(address)):
        return address, None
    user, _, password = login[0].removesuffix("@").partition(":")
    return _LOGIN.sub("", address), (unquote(user), unquote(password))
