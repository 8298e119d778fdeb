"""How a check simulates."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, Literal

from bqlsim.base.errors import InputError
from bqlsim.base.validation import (
    replicates_to_use,
    require_choice,
    seed_to_use,
    switch,
    threads_to_use,
)

Progress = Callable[[int], object]


class Advance:
    """Passes progress on. Replicates that are simulated a second time do not count again."""

    def __init__(self, progress: Progress | None) -> None:
        self._progress, self._done, self._most = progress, 0, 0

    def __call__(self, replicates: int) -> None:
        self._done += replicates
        if self._progress and self._done >= self._most:
            self._progress(self._done - self._most)
            self._most = self._done

    def restart(self) -> None:
        self._done = 0


@dataclass(frozen=True)
class Simulation:
    """Keywords of `check`, which describes them."""

    replicates: int = 10_000
    seed: int | None = None
    threads: int | None = None
    uncertainty: Any = None
    conditional: Any = False
    on_failure: Literal["raise", "report"] = "raise"
    screen: bool = True
    executor: Executor | None = None
    progress: Progress | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "replicates", replicates_to_use(self.replicates))
        seed_to_use(self.seed)
        threads_to_use(self.threads)
        require_choice("on_failure", self.on_failure, ("raise", "report"))
        switch("screen", self.screen)
        if self.is_conditional and self.uncertainty is not None:
            raise InputError("A check is either conditional or includes uncertainty, not both.")
        if not (self.executor is None or hasattr(self.executor, "submit")):
            raise InputError("executor must be a concurrent.futures executor.")
        if not (self.progress is None or callable(self.progress)):
            raise InputError("progress must be a function that takes a number of replicates.")

    @property
    def is_conditional(self) -> bool:
        return self.conditional is not False and self.conditional is not None
