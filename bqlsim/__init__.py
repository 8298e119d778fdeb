"""Does a population PK model predict the right number of below-quantification results?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bqlsim.errors import Error, InputError, SimulationError
from bqlsim.version import __version__

if TYPE_CHECKING:
    from bqlsim.checking import check as check
    from bqlsim.foreign.checking import check_simulated as check_simulated
    from bqlsim.model.file import load_model as load_model
    from bqlsim.model.model import Model as Model
    from bqlsim.nonmem.run import load_nonmem as load_nonmem
    from bqlsim.result import Result as Result
    from bqlsim.simulation import predict as predict
    from bqlsim.simulation import simulate as simulate
    from bqlsim.simulator import Simulator as Simulator
    from bqlsim.study.study import Study as Study
    from bqlsim.study.study import load_study as load_study

# Imported on first use, so that `bqlsim --help` waits for no numerical library.
_HOMES = {
    "Model": "model.model",
    "Result": "result",
    "Simulator": "simulator",
    "Study": "study.study",
    "check": "checking",
    "check_simulated": "foreign.checking",
    "load_model": "model.file",
    "load_nonmem": "nonmem.run",
    "load_study": "study.study",
    "predict": "simulation",
    "simulate": "simulation",
}

__all__ = ["Error", "InputError", "SimulationError", "__version__"]
__all__ += list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bqlsim' has no attribute {name!r}")
    return getattr(import_module(f"bqlsim.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
