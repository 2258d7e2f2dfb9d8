"""Loading the env and the agent that the form names, in child processes."""

from collections.abc import Awaitable, Callable
from itertools import chain

from textual.dom import DOMNode
from textual.worker import Worker

from rltui.config.schema import EnvSettings
from rltui.envs.info import EnvInfo
from rltui.envs.parameters import EnvSignature
from rltui.errors import InputError, InputProblem


async def probe_env(env: EnvSettings) -> EnvInfo:
    from rltui.launch import preflight  # Deferred: the first paint does not need it.

    return await preflight.probe_env(env)


async def probe_signature(env: EnvSettings) -> EnvSignature:
    from rltui.launch import preflight  # Deferred, as above.

    return await preflight.probe_signature(env)


class ProbeRunner:
    """Runs at most one probe for each setting key, and keeps the problems that it reported."""

    def __init__(self, owner: DOMNode, on_finish: Callable[[], None]) -> None:
        self._owner, self._on_finish = owner, on_finish
        self._workers: dict[str, Worker[None]] = {}
        self._problems: dict[str, list[InputProblem]] = {}

    @property
    def loading_keys(self) -> frozenset[str]:
        return frozenset(self._workers)

    @property
    def problems(self) -> list[InputProblem]:
        return list(chain(*self._problems.values()))

    def start_probe(self, key: str, load: Callable[[], Awaitable[None]]) -> None:
        async def probe() -> None:
            try:
                await load()
            except InputError as error:
                self._problems[key] = [
                    InputProblem(problem.key or key, problem.message) for problem in error.problems
                ]
            except OSError as error:
                self._problems[key] = [InputProblem(key, f"Cannot load {key}: {error.strerror or error}.")]
            del self._workers[key]
            self._on_finish()

        self.clear_probe(key)
        self._workers[key] = self._owner.run_worker(probe)

    def clear_probe(self, key: str) -> None:
        self._problems.pop(key, None)
        if worker := self._workers.pop(key, None):
            worker.cancel()
