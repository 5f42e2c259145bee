"""A Dask cluster for shards and statistics: the user's own scheduler, or workers started as SLURM jobs.

Tasks name files in the run folder, which every worker must see. Results can hold real records.
"""

import ipaddress
import shlex
import shutil
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any
from urllib.parse import urlsplit

import dask
from dask_jobqueue.slurm import SLURMCluster, SLURMJob
from distributed import Client, KilledWorker, Security, wait

from rawmed.cluster.jobs import queue_states
from rawmed.errors import RawmedError
from rawmed.runs.folder import Run
from rawmed.spec.cluster import Cluster, Dask

_NO_WEB_PAGES = "127.0.0.1:0"  # Dask always serves its health pages, so they get a free port on loopback
_SECONDS_WITHOUT_WORKERS = 60
_KEPT = "Run the command again; finished work is kept."


class Scheduler:
    def __init__(self, client: Client, expects_workers: Callable[[], bool]) -> None:
        self._client, self._expects_workers = client, expects_workers

    def map(self, function: Callable[..., Any], arguments: Sequence[tuple[Any, ...]], on_result: Callable) -> list[Any]:
        """Dask gives a lost worker's tasks to another."""
        futures = [self._client.submit(partial(function, *given), pure=False) for given in arguments]
        waiting, last_seen = set(futures), monotonic()
        try:
            while waiting:
                try:
                    done, waiting = wait(waiting, timeout=5, return_when="FIRST_COMPLETED")
                except TimeoutError:
                    done = set()
                for future in done:
                    on_result(future.result())
                if self._client.nthreads() or self._expects_workers():
                    last_seen = monotonic()
                if monotonic() - last_seen > _SECONDS_WITHOUT_WORKERS:
                    raise RawmedError(f"The Dask cluster has no workers left. See their logs. {_KEPT}")
            return list(self._client.gather(futures))
        except KilledWorker:
            raise RawmedError(
                f"Several Dask workers died on one task, most likely for lack of memory. {_KEPT}"
            ) from None


@contextmanager
def connected(run: Run) -> Iterator[Scheduler]:
    settings = run.spec.cluster
    check_dask_settings(settings.dask)
    if settings.dask.scheduler:
        with _own_scheduler(settings.dask.scheduler) as client:
            yield Scheduler(client, lambda: False)
        return
    run.logs.mkdir(exist_ok=True)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="dask-", dir=run.private)))
        stack.enter_context(dask.config.set({"temporary-directory": str(folder)}))
        cluster = stack.enter_context(_slurm_cluster(settings, folder, run.logs))
        cluster.scale(jobs=settings.dask.jobs)
        client = stack.enter_context(Client(cluster))
        yield Scheduler(client, lambda: bool({job.job_id for job in cluster.workers.values()} & set(queue_states())))


def check_dask_settings(settings: Dask) -> None:
    if address := settings.scheduler:
        parts = urlsplit(address if "://" in address else f"tcp://{address}")
        if parts.scheme != "tls" and not _is_loopback(parts.hostname or ""):
            raise RawmedError(
                f"Real records would reach {address} unencrypted. Start the scheduler with TLS, give its tls:// "
                "address, and name the certificates in Dask's configuration."
            )
    elif not shutil.which("sbatch"):
        raise RawmedError("cluster.dask.jobs needs sbatch, which is not here. Set cluster.dask.jobs=0.")


def _own_scheduler(address: str) -> Client:
    try:
        return Client(address, timeout=20)
    except (OSError, TypeError, ValueError, RuntimeError):
        raise RawmedError(
            f"The Dask scheduler at {address} cannot be reached. Check it and its certificates, "
            "or set cluster.dask.scheduler=none."
        ) from None


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class _Job(SLURMJob):
    def __init__(self, *arguments: Any, security: Security, **named: Any) -> None:
        """dask-jobqueue would put the certificates' paths into its shell script unquoted."""
        super().__init__(*arguments, **named)


def _slurm_cluster(settings: Cluster, folder: Path, logs: Path) -> SLURMCluster:
    """Scheduler, client and workers accept only one certificate, made for this command."""
    job, temporary = settings.dask, Security.temporary()
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    certificate.write_text(temporary.tls_ca_file)
    key.write_text(temporary.tls_worker_key)
    files = {"cert": str(certificate), "key": str(key)}
    roles = {f"tls_{role}_{kind}": files[kind] for role in ("scheduler", "worker", "client") for kind in files}
    options = ["--tls-ca-file", files["cert"], "--tls-cert", files["cert"], "--tls-key", files["key"]]
    options += ["--no-dashboard", "--dashboard-address", _NO_WEB_PAGES]
    listening = {"interface": job.interface} if job.interface else {"host": socket.gethostname()}
    return SLURMCluster(
        job_cls=_Job,  # type: ignore[arg-type]
        job_name="rawmed-dask",
        queue=job.partition or settings.partition,
        account=job.account or settings.account,
        cores=job.cpus,
        processes=job.cpus,
        memory=f"{job.memory_gb}GiB",
        walltime=str(job.minutes),
        interface=job.interface,
        security=Security(require_encryption=True, tls_ca_file=str(certificate), **roles),
        scheduler_options={"dashboard": False, "dashboard_address": _NO_WEB_PAGES, **listening},
        python=shlex.quote(sys.executable),
        local_directory=shlex.quote(str(folder)),
        worker_extra_args=list(map(shlex.quote, options)),
        job_extra_directives=[f"--output={shlex.quote(str(logs).replace('%', '%%') + '/dask.%j.log')}"],
        job_script_prologue=["umask 077"],
    )
