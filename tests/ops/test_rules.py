"""The decisions that need no server."""

import pytest

from detlab.deploy.benchmark.result import BatchTiming, ExportResult, Latency
from detlab.errors import InputError
from detlab.flows.deployments import read_deployments
from detlab.flows.ray.placement import MODEL_LABEL, Node, request
from detlab.stages import publish
from detlab.study.lab import Lab
from detlab.study.registry import RegistrySettings
from detlab.study.schema import Study
from detlab.study.shares import default_jobs, training_shares
from detlab.tracking.credentials import redact, split_login
from detlab.tracking.registry.checks import Comparison, own_checks, relative_checks
from detlab.tracking.registry.decisions import Decision, champions_in_order
from detlab.tracking.registry.review_card import Review, render
from detlab.tracking.registry.version_record import Accuracy, VersionRecord

GIB = 1 << 30


def accuracy(AP=30.0, APs=10.0, **per_class):
    return Accuracy(AP=AP, AP50=None, APs=APs, per_class=per_class)


def record(end_to_end_p95=None, AP=30.0, exported_AP=30.0):
    """Its network's median is a quarter of its p95 from image to boxes."""
    known = {"run": "a", "seed": 0}
    row = ExportResult(
        **known, target="t4", runtime="tensorrt", precision="fp16", device="T4", AP=exported_AP, passed=True
    )
    if end_to_end_p95:
        network, whole = (
            Latency(p50_ms=p95 / 2, p95_ms=p95, p99_ms=p95, images_per_second=1)
            for p95 in (end_to_end_p95 / 2, end_to_end_p95)
        )
        row.timings, row.p50_ms = [BatchTiming(batch=1, network=network, end_to_end=whole)], network.p50_ms
    return VersionRecord(
        **known, identity="a", validation="", accuracy=accuracy(AP), parameters=1, weights_mb=9, exports=[row]
    )


def failed(checks):
    return [check.name for check in checks if not check.passed]


def study(**sections):
    empty = {"seeds": [0], "teachers": {}, "runs": {"a": {"model": "yolo11n"}}, "students": {}, "targets": {}}
    return Study.model_validate(empty | sections)


@pytest.mark.parametrize(("p95_ms", "passes"), [(14.9, True), (15.0, True), (18.8, False), (None, False)])
def test_the_latency_limit_is_on_the_p95_from_image_to_boxes_and_says_so(p95_ms, passes):
    *_, check = own_checks(record(p95_ms), RegistrySettings(max_latency_ms={"t4": 15}))
    assert (check.name, check.passed) == ("latency on t4", passes)
    assert "p95 from image to boxes" in check.detail


def test_a_study_can_limit_the_networks_median():
    *_, check = own_checks(record(18.8), RegistrySettings(max_latency_ms={"t4": 15}, latency_figure="network_p50"))
    assert (check.passed, check.detail) == (True, "4.70 ms (median of the network alone); at most 15 ms")


def test_a_first_challenger_must_find_objects_and_have_an_export_that_does():
    settings = RegistrySettings()
    assert failed(own_checks(record(), settings)) == []
    for useless in (record(AP=0.0), record(AP=0.3), record(AP=None), record(exported_AP=0.0)):
        assert failed(own_checks(useless, settings)) == ["lowest AP"]
    assert failed(own_checks(record().model_copy(update={"exports": []}), settings)) == ["exports"]


def test_a_tie_does_not_replace_the_champion():
    assert failed(relative_checks(Comparison(challenger=accuracy(), champion=accuracy()), RegistrySettings())) == ["AP"]


@pytest.mark.parametrize(
    ("challenger", "failures"),
    [
        (accuracy(30.3, 9.0, car=35.0, van=20.0), []),
        (accuracy(30.2, 10.0, car=40.0, van=20.0), ["AP"]),
        (accuracy(35.0, 8.9, car=40.0, van=20.0), ["AP on small objects"]),
        (accuracy(35.0, 10.0, car=60.0, van=14.9), ["AP by class"]),
        (accuracy(None, None), ["AP"]),
    ],
)
def test_a_gain_overall_does_not_hide_a_loss(challenger, failures):
    comparison = Comparison(challenger=challenger, champion=accuracy(30.1, 10.0, car=40.0, van=20.0))
    assert failed(relative_checks(comparison, RegistrySettings(min_gain=0.2))) == failures


def test_a_limit_on_an_unknown_target_is_refused_by_name(tmp_path):
    wrong = study(targets={"cpu": {"runtime": "onnxruntime"}}, registry={"max_latency_ms": {"cpus": 1}})
    with pytest.raises(InputError, match=r"registry.max_latency_ms.cpus.*Did you mean 'cpu'"):
        publish.check(Lab(tmp_path), wrong)


def test_each_rollback_goes_one_champion_further_back():
    moves = [("promote", "1"), ("override", "2"), ("moved in MLflow", "3"), ("rollback", "2"), ("promote", "4")]
    decisions = [Decision(action=action, champion=number, previous=None, who="") for action, number in moves]
    assert champions_in_order(decisions) == ["1", "2", "4"]


def test_a_card_fits_mlflow_keeps_the_class_that_lost_most_and_holds_names_as_text():
    names = [f"class {number}" for number in range(1200)] + ["<b>[a](b)|\n"]
    old = accuracy(**dict.fromkeys(names, 50.0))
    new = accuracy(**dict.fromkeys(names, 51.0) | {names[-1]: 10.0})
    comparison = Comparison(challenger=new, champion=old)
    review = Review(model="m", champion="1", challenger="2", challenger_evidence=record(), comparison=comparison)
    text = render(review, 5000)
    assert len(text) <= 5000
    assert text.endswith("classes.")
    assert "\n    <b>[a](b)|   10.00       50.00     -40.00\n" in text
    assert "class 1199" in render(review)


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("at https://ann:p@ss/w0rd@mlflow.example:5000/x failed", "at https://mlflow.example:5000/x failed"),
        ("postgresql+psycopg://ann:pw@db/mlflow?sslpassword=pw", "postgresql+psycopg://db/mlflow"),
        ("'https://token@host/a' 'azure://box/a?sig=pw'", "'https://host/a' 'azure://box/a'"),
        ("http://127.0.0.1:5000/#/models/demo@champion", "http://127.0.0.1:5000/#/models/demo@champion"),
        ("train@small-0 and models:/demo@champion", "train@small-0 and models:/demo@champion"),
    ],
)
def test_addresses_lose_their_credentials_and_nothing_else(text, clean):
    assert redact(text) == clean


def test_a_login_is_taken_out_of_an_address_and_decoded():
    assert split_login("https://ann:p%40ss@host/api") == ("https://host/api", ("ann", "p@ss"))


def test_each_training_gets_its_own_gpu_or_its_share_of_the_cores():
    assert default_jobs(32, None, ["GPU-a", "GPU-b"], 8 * GIB) == 2
    assert [default_jobs(cores, None, [], 256 * GIB) for cores in (1, 2, 32)] == [1, 2, 8]
    assert default_jobs(32, None, [], 16 * GIB) == 2
    shares = [share.variables for share in training_shares(2, 32, None, ["GPU-a", "GPU-b"])]
    assert [(one["CUDA_VISIBLE_DEVICES"], one["OMP_NUM_THREADS"]) for one in shares] == [
        ("GPU-a", "16"),
        ("GPU-b", "16"),
    ]
    assert [share.threads for share in training_shares(2, 32, 4, [])] == [4, 4]


def test_training_goes_to_the_training_gpus_and_a_target_to_its_own():
    timed = study(targets={"t4": {"runtime": "tensorrt", "device": "Tesla T4"}, "cpu": {"runtime": "onnxruntime"}})
    head, big, t4 = Node(4), Node(64, 8, "H100"), Node(4, 1, "T4")
    stages = ("train@a-0", "benchmark@t4", "benchmark@cpu", "publish")
    assert [request(stage, timed, [head, big, t4]) for stage in stages] == [
        {"num_cpus": 8, "num_gpus": 1, "label_selector": {MODEL_LABEL: "in(H100)"}},
        {"num_cpus": 4, "num_gpus": 1, "label_selector": {MODEL_LABEL: "in(T4)"}},
        None,
        None,
    ]
    assert request("train@a-0", timed, [head, t4]) == {"num_cpus": 4, "num_gpus": 1}
    assert request("benchmark@t4", timed, [head, big]) is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("flow: study\ncrom: '0 2 * * *'", r"nightly.yaml:2: crom: unknown key. Did you mean 'cron'"),
        ("flow: study\ncron: '0 2 * * *'\ntimezone: Europe/Pari", "Did you mean 'Europe/Paris'"),
    ],
)
def test_a_faulty_deployment_is_refused_by_name(tmp_path, text, message):
    assert {name: one.flow for name, one in read_deployments(Lab(tmp_path)).items()} == {
        "nightly": "study",
        "weekly": "retime",
    }
    (file := tmp_path / "pipelines/deployments/nightly.yaml").parent.mkdir(parents=True)
    file.write_text(text)
    with pytest.raises(InputError, match=message):
        read_deployments(Lab(tmp_path))
