"""One large file over HTTP, going on from where a stall or a cut left it."""

import time
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit

import requests
from tqdm import tqdm

from detlab.data import limits
from detlab.errors import InputError

TIMEOUT_S = 30.0
PAUSES_S = (1.0, 2.0, 4.0, 8.0, 16.0)
"""Before each retry. An attempt that gets further than any before starts the count again."""
_TEMPORARY = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE)


def download(url: str, path: Path, fix: str) -> None:
    """`fix` says what else the user can do if it fails."""
    part = path.with_name(f"{path.name}.part")
    version = path.with_name(f"{path.name}.version")
    part.touch()
    failures, furthest = 0, part.stat().st_size
    while True:
        try:
            _continue(url, part, version)
            break
        except requests.RequestException as error:
            status = None if error.response is None else error.response.status_code
            if part.stat().st_size > furthest:
                failures, furthest = 0, part.stat().st_size
            if failures == len(PAUSES_S) or (status and status < 500 and status not in _TEMPORARY):
                # A mirror's address may hold a password or a signed query, and so may the library's message.
                parts = urlsplit(url)
                raise InputError(
                    f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path} could not be downloaded "
                    f"({f'status {status}' if status else type(error).__name__}). Run again to go on from "
                    f"{part.stat().st_size:,} bytes, or {fix}."
                ) from None
            time.sleep(PAUSES_S[failures])
            failures += 1
    part.replace(path)
    version.unlink()


def _continue(url: str, part: Path, version: Path) -> None:
    have = part.stat().st_size if version.is_file() else 0
    headers = {"Accept-Encoding": "identity"}
    if have:
        headers["Range"] = f"bytes={have}-"
        if validator := version.read_text(encoding="utf-8"):
            headers["If-Range"] = validator
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_S) as response:
        if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            version.unlink(missing_ok=True)
        response.raise_for_status()
        if response.status_code != HTTPStatus.PARTIAL_CONTENT:
            have = 0
        length = response.headers.get("Content-Length", "")
        total = have + int(length) if length.isdecimal() else None
        with (
            part.open("ab" if have else "wb") as stream,
            tqdm(desc=part.stem, total=total, initial=have, unit="B", unit_scale=True, delay=1, disable=None) as bar,
        ):
            version.write_text(response.headers.get("ETag") or response.headers.get("Last-Modified", ""), "utf-8")
            for chunk in response.iter_content(2**16):
                bar.update(stream.write(chunk))
                if max(stream.tell(), total or 0) > limits.UNPACKED_BYTES:
                    raise InputError(f"{part.stem} is over {limits.UNPACKED_BYTES >> 30} GB. Check its address.")
