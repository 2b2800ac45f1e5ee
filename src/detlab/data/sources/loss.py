"""Tells whether a source has lost so many files that something is probably wrong, such as a copy in progress."""

import hashlib
from collections import Counter

from detlab.data.naming import stem
from detlab.data.sources.listing import is_image

MOST_LOST = 0.1
_EMPTY = hashlib.sha256().hexdigest()


def describe_loss(before: dict[str, str], now: dict[str, str]) -> str | None:
    """What is lost, if that is over a tenth of the images or of the label files. Both give each file's hash.

    A file that was moved or renamed is not lost. A dead link is, and so is a file that has become empty.

        >>> describe_loss({"a.jpg": "1f", "b.jpg": "c2"}, {"a.jpg": "1f"})
        '1 of 2 images (such as b.jpg)'
    """
    arrived = Counter(digest for file, digest in now.items() if before.get(file) != digest)
    totals, lost = Counter[str](), dict[str, list[str]]()
    for file, digest in before.items():
        if not digest or (not is_image(file) and stem(file).lower().startswith(("readme", "license"))):
            continue
        kind = "images" if is_image(file) else "label files"
        totals[kind] += 1
        if now.get(file) == digest or now.get(file, "") not in ("", _EMPTY):
            continue
        if arrived[digest] > 0:
            arrived[digest] -= 1
        else:
            lost.setdefault(kind, []).append(file)
    parts = (
        f"{len(files):,} of {totals[kind]:,} {kind} (such as {files[0]})"
        for kind, files in sorted(lost.items())
        if len(files) > MOST_LOST * totals[kind]
    )
    return " and ".join(parts) or None
