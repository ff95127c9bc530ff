"""Running the workers' functions on a Ray cluster whose machines share the project's storage."""

import logging
import os
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

from datatools.errors import InputError, ServiceError
from datatools.executor import cluster, in_order
from datatools.progress import log

T = TypeVar("T")
R = TypeVar("R")
_TRIES = 5


def _enter(folder: str) -> None:
    if not Path(folder).is_dir():
        raise ServiceError(
            folder, "a machine of the cluster lacks this folder", "Mount the storage at the same path on all."
        )
    os.chdir(folder)


def _call(function: Callable[[T], R], shard: T, folder: str) -> R:
    _enter(folder)
    return function(shard)


class _Service:
    def __init__(self, make: Callable[[], Callable[..., Awaitable[Any]]], folder: str) -> None:
        _enter(folder)
        self._serve = make()

    async def call(self, *arguments: Any) -> Any:
        return await self._serve(*arguments)


class RayCluster:
    """Work that was on a machine which dies is done again on another."""

    def __init__(self, ray: Any) -> None:
        self._ray, self._folder = ray, str(Path.cwd())
        self.machines = sum(node["Alive"] and "CPU" in node["Resources"] for node in ray.nodes())
        self._cores = int(ray.cluster_resources().get("CPU", 0))

    def map(self, function: Callable[[T], R], shards: Iterable[T]) -> Iterator[R]:
        task, stored = (
            self._ray.remote(max_retries=_TRIES, scheduling_strategy="SPREAD")(_call),
            self._ray.put(function),
        )
        return map(
            self._result, in_order((task.remote(stored, shard, self._folder) for shard in shards), 3 * self._cores)
        )

    def _result(self, reference: Any) -> Any:
        try:
            return self._ray.get(reference)
        except self._ray.exceptions.RayTaskError as error:
            raise error.cause from None

    def service(self, make: Callable[[], Callable[..., Awaitable[R]]]) -> Callable[..., Awaitable[R]]:
        options = {"max_restarts": _TRIES, "max_task_retries": _TRIES, "max_concurrency": 10_000}
        actor = self._ray.remote(num_cpus=0.01, scheduling_strategy="SPREAD", **options)(_Service).remote(
            make, self._folder
        )
        return lambda *arguments: actor.call.remote(*arguments)


@contextmanager
def without_calling_home() -> Iterator[Any]:
    """Import Ray, such that a head node started in this block has no API server.

    That server asks the clouds' metadata addresses where it is running, even with usage statistics off.
    """
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray
    except ImportError:
        raise InputError(
            "--ray", "it needs the ray package", "Install Skyloop with the extra: pip install '.[ray]'."
        ) from None
    with mock.patch("ray._private.node.Node.start_api_server"):
        yield ray


@contextmanager
def on_ray(address: str | None = None) -> Iterator[None]:
    """Within the block, `add`, `fetch`, `export` and `predict` use the cluster.

    Without an address, that is the one running on this machine, or else a new one on its loopback address.
    """
    if address is None:
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    with ExitStack() as cleanup:
        with without_calling_home() as ray:
            if not ray.is_initialized():
                try:
                    ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
                except (ConnectionError, ValueError) as error:
                    raise ServiceError(
                        address or "Ray", f"the cluster cannot be reached ({error})", "Check it with `ray status`."
                    ) from None
                cleanup.callback(ray.shutdown)
        workers = RayCluster(ray)
        if not workers.machines:
            raise ServiceError(
                address or "Ray", "the cluster has no machine with a free core", "Add one with `ray start`."
            )
        log.info("Working on %d machines.", workers.machines)
        cleanup.callback(cluster.reset, cluster.set(workers))
        try:
            yield
        except ray.exceptions.RayError as error:
            raise ServiceError(
                "Ray", str(error).splitlines()[0], "Check the cluster, and run the command again to resume."
            ) from None
