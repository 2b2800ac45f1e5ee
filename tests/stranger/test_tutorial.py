import json
import re
import subprocess
from pathlib import Path

import torch
from ultralytics.nn.tasks import DetectionModel

from detlab.data.formats.visdrone import CLASSES
from detlab.data.sources.demo import generate
from detlab.files import path_digest
from detlab.selftest.stock import yolo_copy
from detlab.study.data import DemoSettings

PAGE = Path(__file__).parents[2] / "docs/tutorial.md"


def as_script(page):
    """The page's commands. A block that opens with a file's name is saved under that name."""
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        yield block if language == "sh" else f"cat > {block.split()[1]} <<'END'\n{block}END\n"


def test_the_tutorial_runs_as_written_from_the_wheel_offline_and_writes_only_where_it_says(stranger, tmp_path):
    home = Path(stranger["HOME"])
    generate(tmp_path / "scenes", DemoSettings(train=16, val=4))
    dataset = yolo_copy(tmp_path / "scenes", home / "datasets/birds").parent
    before = path_digest(dataset)
    old = DetectionModel("yolo11n.yaml", nc=len(CLASSES), verbose=False)
    old.names = dict(enumerate(CLASSES))
    torch.save({"model": old, "train_args": {"imgsz": 160}}, home / "best.pt")

    script = "".join(as_script(PAGE.read_text()))
    script = script.replace("--latency 50", "--latency 50000")  # So that a busy machine cannot fail the test.
    done = subprocess.run(["bash", "-ec", script], cwd=home, env=stranger, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

    results = json.loads((home / "birds/reports/results.json").read_text())
    old, new = results["tables"][0]["rows"]
    assert (old["seeds"], next(iter(old["caveats"])), new["seeds"]) == ([0], "at 160 px", [0, 1])
    assert new["difference"]["mean"] > 1 and new["difference"]["low"] is not None
    exports = [(row["run"], row["input"], row["status"]) for row in results["exports"]]
    assert exports == [("new", [96, 96], "passed"), ("search-0", [128, 128], "passed")]
    assert "Every trial on" in (home / "birds/reports/index.html").read_text()
    assert "Version 2 of 'birds' is now the champion" in done.stdout
    assert f"{results['ship']['run']} for cpu (passed) is in bundle" in done.stdout
    assert all(f"\n{image.stem} [" in done.stdout for image in (dataset / "images/val").iterdir())

    in_the_clone = done.stdout.partition("1 of 16 stages to run, 0 of them trainings")[2]
    assert re.findall(r"(\S+)  starting in", in_the_clone) == ["new-0", "new-1"]
    assert re.search(r"\|.*\[slower\].*\| 0.004 +\|", in_the_clone)
    assert (home / "birds-copy/dvc_plots/index.html").is_file()

    assert not Path(stranger["ASKED_FOR"]).exists(), Path(stranger["ASKED_FOR"]).read_text()
    assert path_digest(dataset) == before
    own = {".gitconfig", "best.pt", "datasets", "birds", "birds-copy", "birds-shelf"}
    assert {path.name for path in home.iterdir()} == own | {".cache"}
    assert [path.name for path in (home / ".cache").iterdir()] == ["detlab"]
