import threading

import pytest
from pydantic import ValidationError

from detlab.errors import InputError
from detlab.study import devices
from detlab.study.targets import Target


@pytest.mark.parametrize(
    ("name", "same"),
    [("Tesla T4", True), ("NVIDIA T4", True), ("NVIDIA T4G", False), ("NVIDIA T400", False), ("NVIDIA L4", False)],
)
def test_only_a_t4_is_a_t4(name, same):
    assert devices.same_hardware(name, "t4") is same
    assert devices.same_hardware(name, "Tesla T4") is same


def test_a_card_is_not_its_faster_sibling():
    assert not devices.same_hardware("NVIDIA GeForce RTX 4070 Ti", "RTX 4070")


@pytest.mark.parametrize(
    ("first", "second", "waits"),
    [(devices.using, devices.alone, True), (devices.alone, devices.using, True), (devices.using, devices.using, False)],
)
def test_timing_and_other_work_never_share_a_device(first, second, waits, capsys):
    entered = threading.Event()

    def enter():
        with second("cpu"):
            entered.set()

    other = threading.Thread(target=enter)
    with first("cpu"):
        other.start()
        while not entered.wait(0.01) and "Waiting" not in capsys.readouterr().err:
            pass
        assert entered.wait(0.05) is not waits
    other.join()
    assert entered.is_set()


def test_a_missing_device_is_refused_and_not_replaced(monkeypatch):
    monkeypatch.setenv("DETLAB_DEVICE", "cuda:99")
    with pytest.raises(InputError, match="DETLAB_DEVICE: this machine has no device 'cuda:99'"):
        devices.torch_device()


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ({"runtime": "openvino", "precision": "fp16"}, "not built in fp16"),
        ({"runtime": "tensorrt", "device": "cpu"}, "does not run on cpu"),
        ({"runtime": "torch", "nms": True}, "Remove `nms`"),
        ({"runtime": "torch", "device": "cuda:1"}, "DETLAB_DEVICE"),
        ({"runtime": "torch", "timing": {"batches": [4]}}, "max_batch: 4"),
    ],
)
def test_an_impossible_target_is_refused_with_its_cure(target, message):
    with pytest.raises(ValidationError, match=message):
        Target(**target)
