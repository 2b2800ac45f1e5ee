import ast
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

CHECKOUT = Path(__file__).parents[2]


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_the_wheel_holds_the_source_the_presets_and_the_dag_as_the_checkout_has_them(installed):
    (package,) = installed.glob("lib/*/site-packages/detlab")
    shipped = {f"shipped/pipelines/{name}": data for name, data in contents(CHECKOUT / "pipelines").items()}
    shipped["shipped/dvc.yaml"] = (CHECKOUT / "dvc.yaml").read_bytes()
    assert contents(package) == contents(CHECKOUT / "src/detlab") | shipped


def test_every_library_that_detlab_imports_is_one_that_it_asks_for():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    asked = (
        project["dependencies"] + project["optional-dependencies"]["ray"] + project["optional-dependencies"]["modelopt"]
    )
    names = {canonicalize_name(Requirement(line).name) for line in asked}
    imported = set()
    for file in (CHECKOUT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules = [node.module] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]
                imported.update(module.partition(".")[0] for module in modules)
    owners = packages_distributions()
    outside = imported - sys.stdlib_module_names - {"detlab", "tensorrt"}
    assert {module for module in outside if names.isdisjoint(map(canonicalize_name, owners[module]))} == set()


def test_light_commands_never_import_torch(stranger, samples, tmp_path):
    def imports(*arguments):
        variables = stranger | {"PYTHONPROFILEIMPORTTIME": "1"}
        done = subprocess.run(["detlab", *arguments], env=variables, capture_output=True, text=True, check=True)
        return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}

    truth = samples / "visdrone/VisDrone2019-DET-val"
    assert "detlab.cli.main" in (light := imports("--help")) and light.isdisjoint({"torch", "numpy", "dvc"})
    assert "torch" not in imports("inspect", truth, "--quick")
    (found := tmp_path / min((truth / "annotations").iterdir()).name).write_text("1,1,20,20,0.9,4,-1,-1\n")
    assert "torch" not in imports("score", "--truth", truth, "--detections", found.parent)
