"""Toys are pooled only when they answer the same question, and a merge says what it lacks."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import builders as b
import roosig
from roosig import InputError

FILES = Path(__file__).parent / "files"


def local(model, **options):
    return roosig.local_significance(model, **{"toys": 300, "seed": 1, "jobs": 1} | options)


@pytest.fixture(scope="module")
def counts():
    return roosig.load_model(b.counts_model(["16+4*mu", "14+1.5*mu"], (30, 22)))


def weighted(first, second, unit=1.0, offset=0.0):
    """Statistics that share their name, their code and their observed value."""
    return lambda data: offset + unit * (first * (data.values["n0"][0] - 30) + second * (data.values["n1"][0] - 22) + 9)


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-8, 0), (1, 1e7)])
def test_a_statistic_is_known_by_what_it_returns(counts, unit, offset):
    def run(statistic, seed):
        return local(counts, statistic=statistic, seed=seed, method="plain-toys", toys=20)

    def renamed(data):
        return offset + (weighted(1, 1, unit)(data)) * (1 + 1e-7)

    first, edited = run(weighted(1, 1, unit, offset), 1), run(weighted(1, 0.5, unit, offset), 2)
    assert first.q_obs == edited.q_obs
    with pytest.raises(InputError, match="differ in their statistic"):
        roosig.merge([first, edited])
    assert roosig.merge([first, run(renamed, 3)]).n_toys == 40


@pytest.mark.parametrize("bins", [30, None])
def test_statistics_that_differ_only_above_the_observed_value_are_told_apart(bins):
    model = roosig.load_model(b.bump(100, 10, bins))

    def window(data):
        return data.channels["main"][13:16].sum() if bins else np.sum(abs(data.values["x"] - 129) < 3)

    options = {"method": "plain-toys", "toys": 5}
    first = local(model, statistic=window, **options)
    capped = local(model, statistic=lambda data: min(window(data), first.q_obs + 3), seed=2, **options)
    with pytest.raises(InputError, match="statistic"):
        roosig.merge([first, capped])
    assert roosig.merge([first, local(model, statistic=window, seed=2, **options)]).n_toys == 10


def stopped_run(model, statistic, output, calls=600):
    """Press Ctrl-C once the statistic has been called so many times."""
    left = iter(range(calls))

    def stopping(data):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return statistic(data)

    with pytest.raises(roosig.Interrupted) as stop:
        local(model, statistic=stopping, method="plain-toys", toys=1000, output=output)
    return stop.value.result


def test_an_edited_statistic_neither_takes_up_nor_replaces_the_old_toys(counts, tmp_path):
    output, options = tmp_path / "out.root", {"method": "plain-toys", "toys": 1000}
    assert stopped_run(counts, weighted(1, 1), output).n_toys == 512
    (checkpoint,) = tmp_path.glob("*.partial.root")
    with pytest.raises(InputError, match=r"cannot resume.*statistic"):
        local(counts, statistic=weighted(1, 0.2), output=output, resume=True, **options)
    edited = local(counts, statistic=weighted(1, 0.2), output=output, **options)
    assert np.array_equal(edited.toys.q, local(counts, statistic=weighted(1, 0.2), **options).toys.q)
    assert checkpoint.name in edited.notes[-1]
    # The first statistic goes on where it stopped.
    assert stopped_run(counts, weighted(1, 1), output, calls=400).n_toys == 768
    assert list(tmp_path.glob("*.partial.root")) == [checkpoint]
    assert roosig.load_result(output).is_complete


def test_a_second_stop_updates_the_output_and_loses_no_toys(counts, tmp_path):
    output = tmp_path / "out.root"
    for calls, toys in ((400, 256), (400, 512), (100, 512)):
        assert stopped_run(counts, weighted(1, 1), output, calls).n_toys == toys
        assert [roosig.load_result(path).n_toys for path in tmp_path.iterdir()] == [toys, toys]


def test_a_truncated_checkpoint_is_named_and_passed_over(counts, tmp_path):
    stopped_run(counts, weighted(1, 1), output := tmp_path / "out.root")
    (checkpoint,) = tmp_path.glob("*.partial.root")
    checkpoint.write_bytes(checkpoint.read_bytes()[:5000])
    result = local(counts, statistic=weighted(1, 1), method="plain-toys", toys=1000, output=output)
    assert result.n_toys == 1000
    assert f"{checkpoint.name} is damaged" in result.notes[-1]


def test_a_merge_names_missing_shards_unfinished_runs_and_other_versions(counts, tmp_path):
    shards = [local(counts, toys=900, shard=(index, 3)) for index in range(3)]
    roosig.merge([shards[0], shards[2]], output=tmp_path / "two.root")
    two = roosig.load_result(tmp_path / "two.root")
    assert (two.is_complete, two.notes) == (False, ("Missing shards: 1/3.",))
    whole = roosig.merge([two, shards[1]])
    assert (whole.is_complete, whole.notes, whole.n_toys) == (True, (), 900)
    assert roosig.merge(shards[1:]).notes == ("Missing shards: 0/3 (or 3/3).",)
    unfinished = roosig.merge([two, replace(shards[1], is_complete=False)])
    assert (unfinished.is_complete, unfinished.notes) == (False, ("Unfinished runs: result 2 (shard 1/3).",))
    other = roosig.merge([two, replace(shards[1], versions={**two.versions, "root": "6.00"})])
    assert other.is_complete
    assert "versions of root differ" in other.notes[0]
    assert "6.00 in result 2" in other.notes[0]
    assert roosig.merge(local(counts, shard=(index, 2), seed=None) for index in (1, 2)).is_complete


@pytest.mark.parametrize("bins", [30, None])
def test_stored_values_of_floating_parameters_are_no_part_of_the_model(bins):
    def run(seed, **values):
        ws = b.bump(300, 30, bins)
        ws.var("width").setRange(1.9, 2.1)
        ws.var("width").setConstant(False)
        for name, value in values.items():
            ws.var(name).setVal(value)
            ws.var(name).setError(abs(value) / 50)
        return local(ws, set={"m": 128}, seed=seed, toys=20)

    assert roosig.merge([run(1), run(2, nb=420, c=-0.02, mu=17, width=2.08, m=140)]).n_toys == 40


def test_released_results_merge_with_each_other_and_not_with_new_ones(demo):
    old = roosig.load_result(FILES / "format1_toys.root")
    other = replace(old, seed=2, tables={"toys": replace(old.toys, seed=old.toys.seed + 1)})
    merged = roosig.merge([old, other])
    assert (merged.n_toys, merged.is_complete, merged.notes) == (1200, True, ())
    with pytest.raises(InputError, match="version of roosig"):
        roosig.merge([old, roosig.global_significance(demo, {"m": "110:150:21"}, toys=10)])
