import resource
import shutil
import subprocess

import pytest
from distributed import LocalCluster

import rawmed
from rawmed import RawmedError
from rawmed.cluster.scheduler import Scheduler
from rawmed.runs.folder import Run
from tests.cluster.support import tables, weights
from tests.support import command

SETTINGS = {"generate.shard_stays": 10, "generate.seed": 5}


@pytest.fixture(scope="module")
def expected(trained, tmp_path_factory):
    run = shutil.copytree(trained, tmp_path_factory.mktemp("alone") / "run")
    return tables(rawmed.generate(run, 45, workers=1, settings=SETTINGS).folder)


def test_parts_give_the_same_tables_in_any_order(trained_copy, expected):
    rawmed.generate(trained_copy, 45, part="3/3", workers=1, settings=SETTINGS)
    rows = [tuple(row.values())[:2] for row in rawmed.status(trained_copy).to_pylist()]
    assert rows[3:6] == [("generate", "begun"), ("  shards 1-2", "missing"), ("  shard 3", "done")]
    with Run.open(trained_copy).locked(shared=True):
        for part in ("1/3", "1/3", "2/3"):
            rawmed.generate(trained_copy, 45, part=part, workers=1)
    assert tables(trained_copy / "synthetic") == expected


def test_a_shard_of_other_settings_is_refused(trained_copy):
    for seed, part in ((1, "1/2"), (2, "2/2")):
        rawmed.generate(trained_copy, 20, part=part, seed=seed, settings={"generate.shard_stays": 10})
    first, second = (next(trained_copy.glob(f"private/shards/*/*{end}")) for end in ("00010", "00020"))
    first.rename(second.with_name(first.name))
    with pytest.raises(RawmedError, match="another model or other settings"):
        rawmed.generate(trained_copy, 20)


def test_a_part_never_trains(trained_copy):
    with pytest.raises(RawmedError, match="finished model"):
        rawmed.generate(trained_copy, 20, part="1/2", settings={"model.layers": 2})


@pytest.mark.parametrize(
    "arguments", [["generate", "-n", 45], ["train", "--seed", 1], ["train", "--set", "window_hours=6"]], ids=str
)
def test_a_full_disk_gives_a_clear_error_and_loses_nothing(arguments, trained_copy):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))

    before = tables(trained_copy / "synthetic"), weights(trained_copy)
    words = command(arguments[0], trained_copy, *arguments[1:])
    result = subprocess.run(words, capture_output=True, text=True, preexec_fn=small_files)
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert "finished work is kept" in result.stderr
    assert before == (tables(trained_copy / "synthetic"), weights(trained_copy))


def test_a_scheduler_gives_the_same_tables_and_figures(trained_copy, expected, tmp_path):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=2, processes=False, protocol="tcp://", **options) as cluster:
        settings = SETTINGS | {"cluster.dask.scheduler": cluster.scheduler_address}
        assert tables(rawmed.generate(trained_copy, 45, settings=settings).folder) == expected
        there = rawmed.evaluate(trained_copy, only="temporal")
        assert cluster.scheduler.n_tasks > 5
    here = rawmed.evaluate(trained_copy, only="temporal", out=tmp_path / "r", settings={"cluster.dask.scheduler": None})
    assert here == there


def test_records_never_go_to_another_host_unencrypted(trained_copy, monkeypatch):
    monkeypatch.setattr("rawmed.cluster.scheduler.Client", lambda *_, **__: pytest.fail("it tried to connect"))
    with pytest.raises(RawmedError, match="unencrypted"):
        rawmed.generate(trained_copy, 5, settings={"cluster.dask.scheduler": "tcp://scheduler.invalid:8786"})


def test_a_cluster_without_workers_is_given_up(monkeypatch):
    monkeypatch.setattr("rawmed.cluster.scheduler._SECONDS_WITHOUT_WORKERS", 0)
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
        cluster.get_client() as client,
        pytest.raises(RawmedError, match="no workers left"),
    ):
        Scheduler(client, lambda: False).map(abs, [(1,)], print)
