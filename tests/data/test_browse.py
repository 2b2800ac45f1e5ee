import json
import os
import signal
import socket
import subprocess
import time
from contextlib import suppress

import httpx
import psutil
import pytest

from detlab.data.browse.database import check_port
from detlab.data.record import Dataset
from detlab.errors import InputError
from detlab.files import remove, write_text
from detlab.stages import curate, fetch, inputs


def test_a_port_in_use_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="--port"):
        check_port(taken.getsockname()[1])


def refuses_other_pages_and_other_files(origin, image, private, database_port):
    foreign = {"Origin": "https://elsewhere.example", "Content-Type": "text/plain"}
    with httpx.Client(base_url=origin, trust_env=False) as client:
        assert client.post("/tag", content="{}", headers=foreign).status_code == 403
        assert client.get("/fiftyone", headers={"Host": "elsewhere.example"}).status_code == 403
        assert client.get("/media", params={"filepath": str(image)}).content == image.read_bytes()
        for files in ([private], [image.parent / os.path.relpath(private, image.parent)], [image, private]):
            answer = client.get("/media", params={"filepath": [str(file) for file in files]})
            assert answer.status_code == 403
        # MongoDB does not speak HTTP, which is all that a page can send.
        with suppress(httpx.TransportError):
            answer = client.post(f"http://127.0.0.1:{database_port}", content="{}", headers=foreign)
            assert "trying to access MongoDB over HTTP" in answer.text


def test_an_image_tagged_in_a_browser_leaves_the_next_record(browser, made, lab, study_of, tmp_path, monkeypatch):
    truth = made.truth
    truth["train"]["c"] *= 2
    study = study_of(made.write("visdrone", truth))
    for name in ("dvc.yaml", "params.yaml"):
        (lab.root / name).touch()
    write_text(lab.inputs / inputs.SNAPSHOT, json.dumps(study.model_dump(mode="json")))
    fetch.run(lab, study)
    curate.run(lab, study)
    remove(lab.state)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (home := tmp_path / "home").mkdir()
    with monkeypatch.context() as patched:
        patched.setenv("HOME", str(home))
        command = ["detlab", "browse", "--no-browser", "--port", str(port)]
        app = psutil.Popen(command, cwd=lab.root, stdout=subprocess.PIPE, text=True)
    try:
        address = next(line for line in app.stdout if line.startswith("Browse at")).split()[-1]
        children = app.children(recursive=True)
        sockets = (connection for child in children for connection in child.net_connections())
        listening = {each.laddr for each in sockets if each.status == psutil.CONN_LISTEN}
        assert {each.ip for each in listening} == {"127.0.0.1"}
        (database_port,) = {each.port for each in listening} - {port}
        image = lab.images(study.data) / Dataset.load(lab.record).splits["train"].files[0]
        (private := tmp_path / "private.txt").write_text("not an image of the dataset")
        refuses_other_pages_and_other_files(f"http://127.0.0.1:{port}", image, private, database_port)

        page, answers = browser.new_page(), []
        page.set_default_timeout(120_000)
        page.route(lambda url: url.startswith("http") and f"127.0.0.1:{port}" not in url, lambda r: r.abort())
        page.on("response", lambda response: answers.append((response.url, response.status)))
        page.goto(f"{address}?view=repeated-boxes")
        page.wait_for_selector("[data-cy=fo-grid] canvas")
        page.get_by_text("Dismiss").click()
        page.click("[data-cy=action-tag-sample-labels]")
        page.fill("[data-cy=sample-tag-input]", "exclude")
        page.press("[data-cy=sample-tag-input]", "Enter")
        page.get_by_text("Apply", exact=True).click()
        deadline = time.monotonic() + 120
        while not lab.exclusions.exists() and time.monotonic() < deadline:
            page.wait_for_timeout(200)
        page.close()
        assert {status for url, status in answers if "/media?" in url} == {200}
        assert [url for url, status in answers if status == 403] == []
        curate.run(lab, study)
        assert list(made.plain(Dataset.load(lab.record))["train"]) == ["a", "b"]
    finally:
        app.send_signal(signal.SIGTERM)
        app.communicate()
    assert app.returncode == 0
    assert psutil.wait_procs(children, timeout=30)[1] == []
    assert list(home.iterdir()) == []
