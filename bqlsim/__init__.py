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
    from bqlsim.output.sweep_figure import plot_sweep as plot_sweep
    from bqlsim.result import Result as Result
    from bqlsim.simulation import predict as predict
    from bqlsim.simulation import simulate as simulate
    from bqlsim.simulator import Simulator as Simulator
    from bqlsim.store.reader import load_result as load_result
    from bqlsim.study.study import Study as Study
    from bqlsim.study.study import load_study as load_study
    from bqlsim.sweeping import grid as grid
    from bqlsim.sweeping import sweep as sweep
    from bqlsim.uncertainty.draws import Covariance as Covariance
    from bqlsim.uncertainty.draws import draw_parameters as draw_parameters

# Imported on first use, so that `bqlsim --help` waits for no numerical library.
_HOMES = {
    "Covariance": "uncertainty.draws",
    "Model": "model.model",
    "Result": "result",
    "Simulator": "simulator",
    "Study": "study.study",
    "check": "checking",
    "check_simulated": "foreign.checking",
    "draw_parameters": "uncertainty.draws",
    "grid": "sweeping",
    "load_model": "model.file",
    "load_nonmem": "nonmem.run",
    "load_result": "store.reader",
    "load_study": "study.study",
    "plot_sweep": "output.sweep_figure",
    "predict": "simulation",
    "simulate": "simulation",
    "sweep": "sweeping",
}

__all__ = ["Error", "InputError", "SimulationError", "__version__"]
__all__ += list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bqlsim' has no attribute {name!r}")
    return getattr(import_module(f"bqlsim.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
