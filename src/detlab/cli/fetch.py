"""Read the study's sources as the `fetch` stage does, and accept that files are gone.

Example: detlab fetch --accept-loss
"""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--accept-loss", action="store_true", help="go on although over a tenth of the images or label files are gone"
    )


def run(args: Namespace) -> None:
    from detlab.stages import fetch
    from detlab.study.lab import Lab
    from detlab.study.reading import read_study

    lab = Lab.find()
    study = read_study(lab.params)
    fetch.check(lab, study)
    fetch.run(lab, study, accept_loss=args.accept_loss)
    print("The data is recorded. Run `dvc repro` to go on.")
