"""Curves reach MLflow while a training runs, through the real uploader."""

import sqlite3
from contextlib import closing, suppress

import pytest

from detlab.models.model_card import Origin
from detlab.study.reading import read_study
from detlab.tracking.runs import live


def test_curves_arrive_during_training_and_a_resumed_one_adds_no_duplicate(tiny_lab, until, tmp_path, monkeypatch):
    monkeypatch.setattr(live, "UPLOAD_AFTER_SECONDS", 0)
    lab = tiny_lab(tmp_path / "lab 100%?")
    study, outbox = read_study(lab.params), live.Outbox(lab)
    origin = Origin(run="small", seed=0, key="k", data="d", code="c", settings={"train": {"epochs": 3}})
    rows = [{"epoch": epoch, "loss/box": 1 / epoch} for epoch in (1, 2, 4)]

    def select(query):
        if (database := lab.state / "mlflow/mlflow.db").exists():
            with closing(sqlite3.connect(database, timeout=60)) as tables:
                return tables.execute(query).fetchall()
        return None

    curve, status = "SELECT step, value FROM metrics ORDER BY step", "SELECT name, status FROM runs"
    with pytest.raises(MemoryError), live.LiveRun(lab, study, study.jobs[0], origin) as run:
        run.epoch(rows[0])
        until(lambda: select(curve) == [(1, 1.0)])
        assert select(status) == [("small-0", "RUNNING")]
        raise MemoryError
    until(lambda: select(status) == [("small-0", "FAILED")])

    with live.LiveRun(lab, study, study.jobs[0], origin) as run:
        for row in rows:
            run.epoch(row)
        until(lambda: len(select(curve)) >= 3)
    until(lambda: select(status) == [("small-0", "FINISHED")])
    assert select(curve) == [(1, 1.0), (2, 0.5), (4, 0.25)]

    def uploader_has_ended():
        with suppress(TimeoutError), outbox.uploader_lock:
            return True

    outbox.close()
    until(uploader_has_ended)
