"""The lab's own servers answer their own pages, and no other page."""

import httpx
import pytest
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from detlab.flows import servers
from detlab.loopback import SameOriginOnly
from detlab.study.lab import Lab

FOREIGN = "https://elsewhere.example"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Origin": "http://127.0.0.1:4200", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
        ({"Origin": FOREIGN}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:8000"}, 403),
        ({"Host": "elsewhere.example:4200", "Origin": "http://elsewhere.example:4200"}, 403),
        ({"Host": "localhost.elsewhere.example"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}, 403),
        ({"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"}, 403),
    ],
)
def test_only_a_program_a_link_or_the_servers_own_page_is_answered(headers, status):
    client = TestClient(SameOriginOnly(PlainTextResponse("ok")), "http://127.0.0.1:4200")
    assert client.get("/", headers=headers).status_code == status


@pytest.fixture(scope="module")
def prefect(tmp_path_factory):
    """The server that both `detlab up` and `detlab run` start."""
    with servers._prefect(Lab(tmp_path_factory.mktemp("lab")), servers._port(0, 0, "")) as server:
        server.wait_until_ready()
        with httpx.Client(base_url=server.address, timeout=60, trust_env=False) as client:
            yield client


def test_prefect_refuses_another_page_over_http_and_websockets(prefect):
    for headers in ({"Origin": FOREIGN}, {"Host": "elsewhere.example"}):
        answer = prefect.post("/api/flows/", json={"name": "foreign"}, headers=headers)
        assert (answer.status_code, answer.headers.get("access-control-allow-origin")) == (403, None)
    assert prefect.get("/api/flows/name/foreign").status_code == 404

    own = f"http://{prefect.base_url.netloc.decode()}"
    events = f"{own.replace('http', 'ws')}/api/events/out"
    connect(events, origin=own, subprotocols=["prefect"], proxy=None).close()
    with pytest.raises(InvalidStatus, match="403"):
        connect(events, origin=FOREIGN, subprotocols=["prefect"], proxy=None)


def test_prefects_ui_works_in_a_browser(prefect, browser):
    prefect.post("/api/flows/", json={"name": "made-by-the-test"}).raise_for_status()
    # Under its other name, as through a tunnel.
    own, page, refused = f"http://localhost:{prefect.base_url.port}", browser.new_page(), []
    page.set_default_timeout(120_000)
    page.route(lambda url: url.startswith("http") and not url.startswith(own), lambda route: route.abort())
    page.on("response", lambda response: response.status == 403 and refused.append(response.url))
    page.goto(f"{own}/flows")
    page.get_by_text("made-by-the-test").first.wait_for()
    assert refused == []
