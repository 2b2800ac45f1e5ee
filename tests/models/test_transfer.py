import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
import torch

from detlab.errors import InputError
from detlab.models import published, stored
from detlab.models.detector import Part
from detlab.models.transfer import transfer

CLASSES = ["car", "van", "bus"]


@pytest.fixture(scope="module")
def lab(tmp_path_factory, write_checkpoint):
    root = tmp_path_factory.mktemp("lab")
    return root, write_checkpoint(root / "yolov8n.pt", "yolov8n.yaml")


def same(one, other):
    state = one.state_dict()
    return all(torch.equal(value, state[key]) for key, value in other.state_dict().items())


def test_the_same_architecture_and_classes_take_everything(make, lab):
    root, saved = lab
    detector = make("yolov8n")
    total = sum(parameter.numel() for parameter in saved.parameters()) - 16
    assert transfer(detector, "yolov8n.pt", CLASSES, root) == (
        f"{total:,} of {total:,} trainable parameters from yolov8n.pt (backbone 100%, neck 100%, head 100%), "
        "with the outputs for 3 of 3 classes."
    )
    assert same(detector.network, saved)


def test_class_outputs_follow_their_names_not_their_places(make, lab):
    root, saved = lab
    detector = make("yolov8n")
    fresh = detector.head.cv3[1][2].weight.clone()
    said = transfer(detector, "yolov8n.pt", ["Bus", "boat", "car"], root)
    assert said.endswith("2 of 3 classes. The outputs for 'boat' start from scratch.")
    given = saved.model[-1].cv3[1][2].weight
    assert torch.equal(detector.head.cv3[1][2].weight, torch.stack([given[2], fresh[1], given[0]]))


def test_class_names_match_across_spellings(make, card, own_work):
    source, detector = (make("net.yaml", root=own_work, plugin="blocks.py") for _ in range(2))
    stored.save(own_work / "first", source, card("net.yaml", ["traffic light", "a", "b"], plugin="blocks.py"), own_work)
    assert "3 of 3 classes" in transfer(detector, "first", ["a", "b", "Traffic_Light"], own_work)
    assert torch.equal(detector.head.cv3[0][2].weight, source.head.cv3[0][2].weight[[1, 2, 0]])


def test_class_outputs_that_a_model_does_not_name_are_never_copied_by_position(make, card, own_work):
    detector = make("one-level", root=own_work, plugin="blocks.py")
    detector.parts = lambda: [Part("", "backbone")]
    stored.save(own_work / "first", detector, card("one-level", plugin="blocks.py"), own_work)
    assert "backbone 100%" in transfer(detector, "first", CLASSES, own_work)
    with pytest.raises(InputError, match="in another order"):
        transfer(detector, "first", CLASSES[::-1], own_work)


def test_a_gated_model_starts_from_the_ungated_one(make, lab):
    root, saved = lab
    detector = make("yolo-ds-n")
    transfer(detector, "yolov8n.pt", CLASSES, root)
    assert same(detector.network, saved)


def test_added_layers_and_levels_shift_nothing(make, lab):
    root, saved = lab
    detector = make("yolov8n-p2")
    transfer(detector, "yolov8n.pt", CLASSES, root)
    for own, given in [(9, 9), (15, 15), (22, 16), (24, 18), (27, 21)]:
        assert same(detector.network.model[own], saved.model[given])
    assert same(detector.head.cv2[1:], saved.model[-1].cv2)


def test_a_batch_norm_never_comes_without_its_convolution(make, lab):
    detector = make("yolov8n", laed=True)
    before = detector.head.cv3[0][0].bn.running_var.clone()
    transfer(detector, "yolov8n.pt", CLASSES, lab[0])
    assert torch.equal(detector.head.cv3[0][0].bn.running_var, before)


def test_yolo_dos_starts_from_its_stored_baseline(make, card, calibrate, tmp_path):
    baseline, detector = calibrate(make("yolo-dos-baseline")), make("yolo-dos")
    stored.save(tmp_path / "baseline", baseline, card("yolo-dos-baseline"))
    assert "neck 0%" in transfer(detector, "baseline", CLASSES, tmp_path)
    assert same(detector.backbone, baseline.backbone)


def test_a_stored_models_own_code_is_not_run_for_its_weights(make, card, own_work):
    source, detector = (make("net.yaml", root=own_work, plugin="blocks.py") for _ in range(2))
    stored.save(own_work / "first", source, card("net.yaml", plugin="blocks.py"), own_work)
    (own_work / "first" / "plugin.py").write_text("raise SystemExit")
    transfer(detector, "first", CLASSES, own_work)
    assert same(detector, source)


@pytest.mark.parametrize("model", ["yolov8s", "yolo-dos"])
def test_weights_of_another_scale_or_family_are_refused(make, lab, model):
    with pytest.raises(InputError, match=r"nothing in yolov8n\.pt fits"):
        transfer(make(model), "yolov8n.pt", CLASSES, lab[0])


def test_published_weights_are_downloaded_once_into_the_cache(make, lab, tmp_path, monkeypatch):
    root, saved = lab
    monkeypatch.setenv("DETLAB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(published, "RELEASE", f"http://127.0.0.1:{server.server_port}")
        published.locate("yolov8n", tmp_path)
        with pytest.raises(InputError, match=r"yolov5nu\.pt could not be downloaded.*cache/weights/yolov5nu\.pt"):
            published.locate("yolov5n.pt", tmp_path)
        server.shutdown()
    kept = {path.name for path in (tmp_path / "cache" / "weights").iterdir() if path.suffix != ".lock"}
    assert kept == {"yolov8n.pt", "yolov5nu.pt.part"}
    detector = make("yolov8n")
    transfer(detector, "yolov8n.pt", CLASSES, tmp_path)
    assert same(detector.network, saved)


def test_every_published_name_is_one_of_ultralytics_assets():
    from ultralytics.utils.downloads import GITHUB_ASSETS_NAMES

    assert len(published.PUBLISHED) == 31
    assert set(published.PUBLISHED.values()) <= GITHUB_ASSETS_NAMES
