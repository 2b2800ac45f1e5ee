"""Read a dataset and list everything that is wrong with it, changing nothing.

Example: detlab inspect ~/datasets/VisDrone
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any, get_args

from detlab.study.data import Format

JSON = True


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", type=Path, help="a dataset's folder, its data.yaml, or one COCO file without images")
    parser.add_argument("--format", choices=get_args(Format), help="by default told from the layout")
    parser.add_argument("--quick", action="store_true", help="read the images' headers only, without decoding them")


def run(args: Namespace) -> dict[str, Any]:
    from detlab.data.curation.boxes import count
    from detlab.data.curation.inspection import inspect

    dataset, problems = inspect(args.path, args.format, decode=not args.quick)
    counts = {name: count(split) for name, split in dataset.splits.items()}
    if not args.json:
        for problem in problems:
            print(f"{'error' if problem.broken else 'note'}: {problem}")
        print(f"Format: {dataset.format}\nClasses ({len(dataset.classes)}): {', '.join(dataset.classes)}")
        for name, split in counts.items():
            print(f"{name}: {split}")
        broken = sum(problem.broken for problem in problems)
        print(f"Errors, which stop `dvc repro`: {broken:,}. Notes, which do not: {len(problems) - broken:,}.")
    return {
        "format": dataset.format,
        "classes": dataset.classes,
        "splits": {name: split.model_dump() for name, split in counts.items()},
        "problems": [{"file": p.file, "line": p.line, "message": p.message, "broken": p.broken} for p in problems],
    }
