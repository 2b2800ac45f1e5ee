"""The study: everything that `params.yaml` may say."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from detlab.errors import nearest
from detlab.study.base import Name, Section
from detlab.study.built_in_parts import DISTILL_METHODS
from detlab.study.data import DataSettings
from detlab.study.distill import DistillSettings
from detlab.study.evaluate import EvaluateSettings
from detlab.study.model import ModelSettings
from detlab.study.operating_point import OperatingGoal
from detlab.study.registry import RegistrySettings
from detlab.study.search import SearchSettings
from detlab.study.tables import Paper, Table
from detlab.study.targets import Target
from detlab.study.train import TrainSettings

Seed = Annotated[int, Field(ge=0, lt=2**32, strict=True)]
RUN_SECTIONS = ("teachers", "runs", "students")


class Run(ModelSettings):
    train: TrainSettings = Field(default_factory=TrainSettings, description="Overrides of the study's `train`")
    weights: str | None = Field(
        None,
        description="Start from another run of the study, a `.pt` checkpoint, a stored model, or Ultralytics' "
        "published weights by name",
    )
    follow_data: bool = Field(
        True, description="Train again when the training images or labels change. With false, a finished model stays"
    )

    @property
    def architecture(self) -> ModelSettings:
        return ModelSettings(**self.model_dump(include=set(ModelSettings.model_fields)))


class Teacher(Run):
    seed: Seed = Field(0, description="A teacher is trained once, at this seed")


class Student(Run):
    teacher: Name = Field(description="One of the study's `teachers`")
    distill: DistillSettings = Field(default_factory=DistillSettings, description="How the teacher is imitated")

    @model_validator(mode="after")
    def _refuse_unknown_method(self) -> Self:
        for method in self.distill.methods:
            if method not in DISTILL_METHODS and not self.plugin:
                hint = nearest(method, DISTILL_METHODS)
                raise ValueError(f"distill.method: '{method}' is not built in, and the run has no `plugin`. {hint}")
        if (self.distill.teacher_size or self.train.image_size) < self.train.image_size:
            raise ValueError(f"distill.teacher_size is less than the student's {self.train.image_size}. Raise it.")
        return self

    @property
    def teacher_zoom(self) -> float:
        """How much larger the teacher's sample is than the student's. Both are whole multiples of 32 pixels."""
        wanted = (self.distill.teacher_size or self.train.image_size) / self.train.image_size
        return round(self.train.window * wanted / 32) * 32 / self.train.window


@dataclass(frozen=True)
class Job:
    """One training: a run at a seed."""

    name: str
    seed: int
    run: Run

    @property
    def teacher(self) -> str | None:
        return self.run.teacher if isinstance(self.run, Student) else None

    @property
    def label(self) -> str:
        return f"{self.name}-{self.seed}"

    @property
    def folder(self) -> str:
        """The name of its model's folder, which also follows the `@` in its stages' names."""
        return self.name if isinstance(self.run, Teacher) else self.label

    @property
    def stage(self) -> str:
        if isinstance(self.run, Teacher):
            return f"teacher@{self.name}"
        return f"{'distill' if self.teacher else 'train'}@{self.label}"


def _is_finished(model: Any) -> bool:
    return isinstance(model, str) and ModelSettings.model_construct(model=model).is_checkpoint


class Study(Section):
    format: Literal[1] = Field(1, description="The version of this file's format")
    name: Name = Field("study", description="Names the report and the MLflow experiment")
    data: DataSettings = Field(default_factory=DataSettings, description="Where the images come from")
    train: TrainSettings = Field(default_factory=TrainSettings, description="The recipe that every run inherits")
    evaluate: EvaluateSettings = Field(default_factory=EvaluateSettings, description="How every model is scored")
    seeds: list[Seed] = Field(min_length=1, description="Each run and student is trained once for each")
    teachers: dict[Name, Teacher] = Field(description="Models that students learn from")
    runs: dict[Name, Run] = Field(description="Models trained on their own, and finished models to compare them with")
    students: dict[Name, Student] = Field(description="Models trained under a teacher")
    tables: dict[Name, Table] = Field({}, description="Comparisons for the report")
    paper: Paper | None = Field(None, description="The paper that the report audits")
    exports: list[Name] = Field([], description="Runs to export and time, at the first seed")
    targets: dict[Name, Target] = Field(description="What each export is built for and timed on")
    operating_point: OperatingGoal = Field(
        default_factory=OperatingGoal, description="How the confidence threshold is chosen"
    )
    search: SearchSettings = Field(default_factory=SearchSettings, description="What `detlab search` tries")
    registry: RegistrySettings = Field(default_factory=RegistrySettings, description="What is put up for review")

    @field_validator("format", mode="before")
    @classmethod
    def _refuse_later_formats(cls, version: Any) -> Any:
        if isinstance(version, int) and version > 1:
            raise ValueError("this study was written for a newer detlab. Upgrade detlab.")
        return version

    @model_validator(mode="before")
    @classmethod
    def _inherit_recipe(cls, study: Any) -> Any:
        if not isinstance(study, dict) or not isinstance(recipe := study.get("train", {}), dict):
            return study

        def inherit(run: Any, section: str) -> Any:
            # A finished model under `runs` keeps its own input size.
            if section == "runs" and isinstance(run, dict) and _is_finished(run.get("model")):
                return run
            if isinstance(run, dict) and isinstance(own := run.get("train", {}), dict):
                # A run that sets one augmentation step keeps the study's others.
                steps = [each.get("augmentations", {}) for each in (recipe, own)]
                both = {"augmentations": steps[0] | steps[1]} if all(isinstance(each, dict) for each in steps) else {}
                return {**run, "train": recipe | own | both}
            return run

        sections = (key for key in RUN_SECTIONS if isinstance(study.get(key), dict))
        return study | {key: {name: inherit(run, key) for name, run in study[key].items()} for key in sections}

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if problems := list(self._wrong_names()):
            raise ValueError("\n".join(problems))
        return self

    @model_validator(mode="after")
    def _let_teachers_see_their_own_size(self) -> Self:
        for name, student in self.students.items():
            size = self.teachers[student.teacher].train.image_size
            if student.distill.teacher_size is None and size > student.train.image_size:
                distill = student.distill.model_copy(update={"teacher_size": size})
                self.students[name] = student.model_copy(update={"distill": distill})
        return self

    def _wrong_names(self) -> Iterator[str]:
        if len(set(self.seeds)) < len(self.seeds):
            yield "seeds: a seed is listed twice. List each once."
        homes: dict[str, str] = {}
        for section in RUN_SECTIONS:
            for name in getattr(self, section):
                if homes.setdefault(name, section) != section:
                    yield f"{section}.{name}: this name is also under '{homes[name]}'. Rename one of them."
        for name, student in self.students.items():
            if student.teacher not in self.teachers:
                hint = nearest(student.teacher, self.teachers)
                yield f"students.{name}.teacher: there is no teacher '{student.teacher}'. {hint}"
        if self.data.unlabelled and not self.students:
            yield "data.unlabelled: only students learn from it, and the study has none. Add a teacher and a student."
        uses = {f"tables.{name}": table.members for name, table in self.tables.items()}
        uses |= {f"targets.{name}.runs": list(target.runs) for name, target in self.targets.items()}
        uses["registry.first_champion"] = [self.registry.first_champion] if self.registry.first_champion else []
        for place, names in (uses | {"exports": self.exports, "evaluate.test": self.evaluate.test}).items():
            for name in names:
                if name not in homes:
                    yield f"{place}: there is no run '{name}'. {nearest(name, homes)}"

    @property
    def registered_name(self) -> str:
        return self.registry.name or self.name

    @property
    def all_runs(self) -> dict[str, Run]:
        return {**self.teachers, **self.runs, **self.students}

    def jobs_of(self, name: str) -> list[Job]:
        run = self.all_runs[name]
        return [Job(name, seed, run) for seed in ([run.seed] if isinstance(run, Teacher) else self.seeds)]

    @property
    def jobs(self) -> list[Job]:
        """Every training, teachers first."""
        return [job for name in self.all_runs for job in self.jobs_of(name)]

    @property
    def scored_jobs(self) -> list[Job]:
        """DVC has a stage for each seed of a finished model too, but they all store the same one."""
        return [job for job in self.jobs if not job.run.is_checkpoint or job == self.jobs_of(job.name)[0]]

    def is_single(self, name: str) -> bool:
        """Whether the run is one model. Any other stands for a recipe, which is tried at every seed."""
        return name in self.teachers or self.all_runs[name].is_checkpoint

    @property
    def exported_jobs(self) -> list[Job]:
        return [self.jobs_of(name)[0] for name in dict.fromkeys(self.exports)]
