"""A new user's machine: detlab from its wheel, an empty home folder, and no network."""

import os
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
# Every Python process of that environment runs this first.
WATCH = """
import os, sys

def watch(event, arguments):
    host = None
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    if host not in (None, "127.0.0.1", "::1", "localhost"):
        with open(os.environ["ASKED_FOR"], "a") as log:
            print(host, *sys.argv, file=log)
        raise OSError("the network is cut off")

sys.addaudithook(watch)
"""


@pytest.fixture(scope="session")
def installed(tmp_path_factory, run):
    """An environment that has the wheel, and borrows every library from this one."""
    folder = tmp_path_factory.mktemp("installed")
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder, cwd=CHECKOUT)
    venv.create(home := folder / "env", symlinks=True)
    python, (wheel,) = home / "bin/python", folder.glob("*.whl")
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel)
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    (packages / "watch.py").write_text(WATCH)
    (packages / "watch.pth").write_text("import watch")
    (home / "bin/dvc").write_text(f"#!{python}\nimport sys\nfrom dvc.cli import main\nsys.exit(main())\n")
    (home / "bin/dvc").chmod(0o755)
    return home


@pytest.fixture
def stranger(installed, tmp_path):
    """Variables for a user of that environment."""
    (home := tmp_path / "Zoë's home").mkdir()
    (home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
    path = os.pathsep.join([str(installed / "bin"), os.environ["PATH"]])
    kept = {name: os.environ[name] for name in ("OMP_NUM_THREADS", "DETLAB_DEVICE")}
    return kept | {"HOME": str(home), "PATH": path, "LANG": "C.UTF-8", "ASKED_FOR": str(tmp_path / "asked-for")}
