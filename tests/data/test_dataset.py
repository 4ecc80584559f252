"""Labelled rows as a stream, and their classes' numbers."""

from dataclasses import replace

import flowsift
from flowsift.config import Config, load_config
from flowsift.data.dataset import Dataset
from flowsift.data.labels.classes import number_classes
from flowsift.data.sources import find_files
from flowsift.evaluation.scoring import score_model
from flowsift.models.kinds import fit_model
from helpers import SAMPLE


def test_a_stored_data_set_is_read_a_shard_at_a_time(tmp_path):
    rows = flowsift.prepare(SAMPLE / "apps", tmp_path)["rows"]
    dataset = Dataset(find_files(tmp_path), Config())
    batches = dataset.batches()
    first = next(batches)
    assert dataset.counts.kept.total() == len(first.table) < rows / 10
    assert len(first.table) + sum(len(each.table) for each in batches) == rows


def test_a_class_that_arrives_later_moves_no_other():
    classes, numbers = number_classes(["web", "ssh"], ["audio", "SSH", "web", "Audio"])
    assert (classes, numbers.tolist()) == (["web", "ssh", "audio"], [2, 1, 0, 2])


def test_a_model_needs_no_order_among_its_classes(sample_sessions):
    split = sample_sessions.split()
    backwards = split.train.classes[::-1]
    split = replace(split, train=split.train.numbered_after(backwards))
    model = fit_model(split, load_config("fast", ["ensemble.epochs=1"]))
    assert model.classes == backwards and score_model(model, split.test).right.mean() > 0.9
