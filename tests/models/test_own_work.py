"""A user's plugin, model YAML and checkpoint."""

import shutil
from pathlib import Path

import pytest
import torch
from ultralytics.nn.modules import Conv
from ultralytics.nn.tasks import DetectionModel

from detlab.errors import InputError
from detlab.models import stored
from detlab.models.checkpoint import read_checkpoint
from detlab.models.folding import fold

IMAGES = torch.rand(1, 3, 64, 96, generator=torch.Generator().manual_seed(0))


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_a_yaml_uses_registered_blocks_with_their_arguments_and_options(make, calibrate, own_work):
    detector = make("net.yaml", root=own_work, plugin="blocks.py", options={"reduction": 8}, dsg=True)
    layers = detector.network.model
    assert layers[1][0].weight.shape == (32, 16, 5, 5)
    assert [block.down.out_channels for block in layers[2]] == [4, 4]
    assert detector.shapes.neck == [(4, 32), (8, 64)]
    detector(IMAGES).sum().backward()
    assert all(parameter.grad is not None for parameter in detector.parameters() if parameter.requires_grad)
    torch.testing.assert_close(fold(calibrate(detector))(IMAGES), detector(IMAGES), rtol=1e-4, atol=1e-4)


def test_a_registered_model_takes_options_and_the_papers_head(make, own_work):
    detector = make("one-level", root=own_work, plugin="blocks.py", options={"width": 32}, laed=True).eval()
    assert detector.head.cv3[0][0].conv.weight.shape == (32, 2, 3, 3)
    assert detector(IMAGES).shape == (1, 7, 32 * 48)


def test_one_plugins_blocks_are_unknown_to_a_run_without_it(make, own_work):
    make("net.yaml", root=own_work, plugin="blocks.py")
    with pytest.raises(InputError, match="layer 1: there is no block 'Down'"):
        make("net.yaml", root=own_work)


def test_an_edited_plugin_is_read_again(make, own_work):
    make("one-level", root=own_work, plugin="blocks.py")
    edit(own_work / "blocks.py", "width=16", "width=24")
    assert make("one-level", root=own_work, plugin="blocks.py").shapes.neck == [(2, 24)]


@pytest.mark.parametrize("model", ["yolo11s-mine.yaml", "one-level"])
def test_a_stored_model_carries_its_source_and_runs_it_only_when_trusted(make, card, own_work, tmp_path_factory, model):
    (own_work / "net.yaml").rename(own_work / "yolo11s-mine.yaml")
    folder = tmp_path_factory.mktemp("stored")
    detector = make(model, root=own_work, plugin="blocks.py").eval()
    stored.save(folder, detector, card(model, plugin="blocks.py"), own_work)
    shutil.rmtree(own_work)
    with (folder / "plugin.py").open("a") as plugin:
        plugin.write(f"open({str(folder / 'ran')!r}, 'w').close()\n")
    files = set(folder.iterdir())

    with pytest.raises(InputError, match="trust"):
        stored.load(folder)
    assert set(folder.iterdir()) == files
    assert torch.equal(stored.load(folder, trust=True)[0](IMAGES), detector(IMAGES))
    assert set(folder.iterdir()) == files | {folder / "ran"}


@pytest.mark.parametrize(
    ("name", "line", "width"), [("a.yaml", "", 16), ("a.yaml", "scale: s", 32), ("yolo11s-a.yml", "", 32)]
)
def test_a_yamls_scale_comes_from_its_key_or_its_name(make, own_work, name, line, width):
    (own_work / name).write_text(line + (own_work / "net.yaml").read_text())
    assert make(name, root=own_work, plugin="blocks.py").network.model[0].conv.out_channels == width


def test_a_yamls_activation_stays_in_its_own_model_even_if_it_fails(make, own_work):
    edit(own_work / "net.yaml", "backbone:", "activation: nn.ReLU()\nbackbone:")
    assert isinstance(make("net.yaml", root=own_work, plugin="blocks.py").network.model[0].act, torch.nn.ReLU)
    edit(own_work / "net.yaml", "C2f, [256]", "C2f, []")
    with pytest.raises(InputError, match=r"net\.yaml cannot be built"):
        make("net.yaml", root=own_work, plugin="blocks.py")
    assert isinstance(Conv.default_act, torch.nn.SiLU)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("net.yaml", "Squeeze", "Sqeeze", "layer 2.*Did you mean 'Squeeze'"),
        ("net.yaml", "C2f", "torch_safe_load", "layer 4: there is no block"),
        ("net.yaml", "backbone:", "activation: print(1)\nbackbone:", "activation must be a torch.nn class"),
        ("net.yaml", "backbone:", "scale: x\nbackbone:", "no scale 'x'"),
        ("net.yaml", "head:", "neck:", "has no `head`"),
        ("net.yaml", "[[3, 4]", "[[3, 5]", "layer 5 reads layer 5"),
        ("net.yaml", "[[3, 4]", "[[2, 4]", r"layer 5 \(Blend\) \(blocks.py:\d+\)"),
        ("net.yaml", "1, C2f, [256]", "C2f", r"layer 4 must be \[from"),
        ("net.yaml", "Detect", "Segment", "ends in Segment"),
        ("net.yaml", "C2f, [256]", "TorchVision, [512, resnet18]", "would download"),
        ("net.yaml", "[64, 3, 2]", "[64, 3, 16]", "stride 64"),
        ("net.yaml", "[64, 3, 2]]", "[64, 3, 2]", "cannot be read as YAML"),
        ("blocks.py", "import torch\n", "import torch\nimport tourch\n", r"blocks.py:3.*tourch"),
        ("blocks.py", "class Squeeze(nn.Module):", "class Squeeze(nn.Module)", "SyntaxError.*line 11"),
        ("blocks.py", "@detlab", "# @detlab", "registers nothing"),
        ("blocks.py", "one-level", "yolo11n", "built-in model"),
        ("blocks.py", "nn.Conv2d(c1, c2,", "nn.Conv2d(c1, 2 * c2,", r"layer 1 \(Down\)"),
    ],
)
def test_a_fault_in_a_users_file_is_named(make, own_work, file, old, new, message):
    edit(own_work / file, old, new)
    with pytest.raises(InputError, match=message):
        make("net.yaml", root=own_work, plugin="blocks.py", options={"reduction": 2})


@pytest.mark.parametrize("spec", ["yolov8n.yaml", "yolo11n.yaml", "yolo26n.yaml"])
@torch.no_grad()
def test_a_checkpoint_is_rebuilt_and_stored_with_its_classes(write_checkpoint, tmp_path, spec):
    path = tmp_path / "team's best.pt"
    saved = write_checkpoint(path, spec)
    detector, card = read_checkpoint(path)
    assert (card.classes, card.image_size) == (["car", "van", "bus"], 320)
    expected, raw = saved(IMAGES)
    torch.testing.assert_close(
        detector(IMAGES), saved.model[-1]._inference(raw["one2one"]) if detector.nms_free else expected
    )
    stored.save(tmp_path / "stored", detector, card)
    path.unlink()
    assert torch.equal(stored.load(tmp_path / "stored")[0](IMAGES), detector(IMAGES))


@torch.no_grad()
def test_a_checkpoint_fine_tuned_from_coco_keeps_its_wider_class_branch(write_checkpoint, tmp_path):
    model = DetectionModel("yolo11n.yaml", nc=3, verbose=False)
    model.load(DetectionModel("yolo11n.yaml", nc=80, verbose=False), verbose=False)
    assert model.model[-1].cv3[0][-1].in_channels == 80
    saved = write_checkpoint(tmp_path / "best.pt", model)
    stored.save(tmp_path / "stored", *read_checkpoint(tmp_path / "best.pt"))
    torch.testing.assert_close(stored.load(tmp_path / "stored")[0](IMAGES), saved(IMAGES)[0])


def test_a_checkpoints_pickle_is_never_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"model": Touch()}, tmp_path / "odd.pt")
    with pytest.raises(InputError, match="runs no pickled code"):
        read_checkpoint(tmp_path / "odd.pt")
    assert not (tmp_path / "ran").exists()


def test_an_unusable_checkpoint_is_refused_with_its_cause(write_checkpoint, tmp_path):
    path = tmp_path / "best.pt"
    saved = write_checkpoint(path)
    for content in (path.read_bytes()[:5000], b"", b"version https://git-lfs.github.com/spec/v1\n"):
        path.write_bytes(content)
        with pytest.raises(InputError, match=r"best\.pt.*(not a readable checkpoint|damaged)"):
            read_checkpoint(path)
    for content, message in [
        (saved.state_dict(), "holds no Ultralytics model"),
        ({"model": saved.fuse(verbose=False)}, "fused"),
    ]:
        torch.save(content, path)
        with pytest.raises(InputError, match=message):
            read_checkpoint(path)


def test_a_damaged_stored_model_is_refused(make, card, tmp_path):
    stored.save(tmp_path, make("yolo11n"), card("yolov8n"))
    with pytest.raises(InputError, match="does not fit"):
        stored.load(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match=r"model\.safetensors cannot be read"):
        stored.load(tmp_path)
