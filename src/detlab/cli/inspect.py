"""Read a dataset and list everything that is wrong with it, changing nothing. Errors give exit status 2.

Example: detlab inspect ~/datasets/VisDrone
"""

from argparse import ArgumentParser, Namespace
from typing import Any, get_args

from detlab.errors import BAD_INPUT
from detlab.study.data import ExtraColumns, Format

JSON = True


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "path", help="a dataset's folder, its data.yaml, fiftyone:NAME, or one COCO file without images"
    )
    parser.add_argument("--format", choices=get_args(Format), help="by default told from the layout")
    parser.add_argument(
        "--extra-columns", choices=get_args(ExtraColumns), help="what follows the fifth value of a YOLO row"
    )
    parser.add_argument("--label-field", help="the field of a FiftyOne dataset that holds its ground truth")
    parser.add_argument(
        "--quick", action="store_true", help="read the images' headers only, which misses damaged pixels and copies"
    )


def run(args: Namespace) -> dict[str, Any]:
    from detlab.data.curation.boxes import count
    from detlab.data.curation.inspection import inspect
    from detlab.data.formats import local_path
    from detlab.data.problems import Problem
    from detlab.study.data import DataSettings

    data = DataSettings(format=args.format, extra_columns=args.extra_columns)
    found = inspect(local_path(args.path, args.label_field), data, decode=not args.quick)
    dataset, problems = found.dataset, found.problems + ([Problem(".", None, found.refusal)] if found.refusal else [])
    counts = {name: count(split) for name, split in dataset.splits.items()}
    kept = {name: count(split) for name, split in found.curated.splits.items()} if found.curated else {}
    errors = sum(problem.broken for problem in problems)
    args.status = BAD_INPUT if errors else 0
    if not args.json:
        for problem in problems:
            print(f"{'error' if problem.broken else 'note'}: {problem}")
        print(f"Format: {dataset.format}\nClasses ({len(dataset.classes)}): {', '.join(dataset.classes)}")
        for name, split in counts.items():
            print(f"{name}: {split}")
        for finding in found.findings:
            print(f"Curation: {finding}")
        for name in (name for name in kept if kept[name] != counts.get(name)):
            print(f"Curation leaves in {name}: {kept[name]}")
        print(f"Errors, which stop `dvc repro`: {errors:,}. Notes, which do not: {len(problems) - errors:,}.")
        if args.quick:
            print("The images were not decoded, so `dvc repro` may still find damaged ones, or copies.")
    return {
        "format": dataset.format,
        "classes": dataset.classes,
        "splits": {name: split.model_dump() for name, split in counts.items()},
        "problems": [{"file": p.file, "line": p.line, "message": p.message, "broken": p.broken} for p in problems],
        "findings": [finding.model_dump(exclude={"images"}) for finding in found.findings],
        "curated": {name: split.model_dump() for name, split in kept.items()} or None,
    }
