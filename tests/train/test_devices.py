import threading

import pytest

from detlab.errors import InputError
from detlab.study import devices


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
    ("asked", "name", "ray_label", "fits"),
    [
        ("A100", "NVIDIA A100-SXM4-40GB", "A100", True),
        ("A100", "NVIDIA A100 80GB PCIe", "A100", True),
        ("A100-80G", "NVIDIA A100-SXM4-80GB", "A100", True),
        ("h100", "NVIDIA H100 80GB HBM3", "H100", True),
        ("NVIDIA H100 NVL", "NVIDIA H100 NVL", "H100", True),
        ("V100", "Tesla V100-SXM2-16GB", "V100", True),
        ("RTX 5090", "NVIDIA GeForce RTX 5090", "GeForce-RTX-5090", True),
        ("RTX PRO 6000", "NVIDIA RTX PRO 6000 Blackwell Server Edition", "RTX-PRO-6000", True),
        ("A10", "NVIDIA A100-SXM4-40GB", "A100", False),
        ("A10", "NVIDIA A10G", "A10G", False),
        ("T4", "NVIDIA T4G", "T4G", False),
        ("RTX 4070", "NVIDIA GeForce RTX 4070 Ti", "GeForce-RTX-4070-Ti", False),
    ],
)
def test_a_short_name_finds_its_card_locally_and_through_ray(asked, name, ray_label, fits):
    assert devices.matches(asked, name) is fits
    assert devices.same_model(asked, ray_label) is fits


def test_variants_of_a_card_are_told_apart_where_they_are_named():
    assert not devices.matches("A100 80GB", "NVIDIA A100-SXM4-40GB")
    assert not devices.matches("A100", "NVIDIA A100-SXM4-40GB MIG 1g.5gb")
    assert not devices.same_hardware("NVIDIA H100 PCIe", "NVIDIA H100 80GB HBM3")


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
