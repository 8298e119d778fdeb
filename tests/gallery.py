"""The gallery of non-linear models, and an independent solution of each by SciPy's LSODA."""

import ast
import math
import tomllib
import warnings
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from scipy.integrate import ODEintWarning, odeint, solve_ivp

import bqlsim
from support import DATA, model_from

DOSE_FACTORS = (0.2, 1, 5)


@dataclass
class Case:
    dynamics: str
    y: str
    varying: dict
    doses: list
    times: list
    individual: str = ""
    fixed: dict = field(default_factory=dict)
    sd: float = 0.5
    max_step: float = 0.0
    atol: float = 1e-26
    signed: bool = False
    fallback: str = "Radau"

    def _model(self, equations):
        effects = [f"eta_{name}" for name in self.varying]
        block = f"[[between_subject]]\nnames = {effects}\nsd = {[self.sd] * len(effects)}"
        return model_from(f"{equations}\n{block}")

    @property
    def model(self):
        lines = [f"{name} = {x} * exp(eta_{name})" for name, x in self.varying.items()]
        lines += [f"{name} = {x}" for name, x in self.fixed.items()]
        individual = "\n".join([*lines, self.individual])
        return self._model(
            f'individual = """\n{individual}"""\ndynamics = """\n{self.dynamics}"""\n'
            f'observation = "y = {self.y}"'
        )

    @property
    def study(self):
        rows = []
        for subject, factor in enumerate(DOSE_FACTORS):
            own = [(0, 2, 0, 0, 0, 0, 0), *((time, 0, 0, 0, 0, 0, 0) for time in self.times)]
            for time, amount, compartment, interval, further, rate in self._full_doses():
                own.append(
                    (time, 1, factor * amount, compartment, interval, further, factor * rate)
                )
            rows += [(subject, *row) for row in sorted(own, key=lambda row: (row[0], -row[1]))]
        names = ["ID", "TIME", "EVID", "AMT", "CMT", "II", "ADDL", "RATE"]
        table = pl.DataFrame(rows, dict.fromkeys(names, pl.Float64), orient="row")
        return bqlsim.load_study(table, ties="sample_first")

    def _full_doses(self):
        return [[*dose, 0, 0, 0][:6] for dose in self.doses]

    def predictions(self, replicates, seed=1, **options):
        """bqlsim's, as draws x samples. A draw is one subject in one replicate."""
        values = bqlsim.simulate(
            self.model, self.study, replicates=replicates, seed=seed, **options
        )
        return values.read_all()["y"].to_numpy().reshape(-1, len(self.times))

    def screened_against_precise(self, replicates):
        """The share confirmed, and the counts that differ, plain, with uncertainty and in a sweep.

        Each sample's limit is its median or its lower decile, so that many results are near it.
        """
        first = next(iter(self.varying))
        text = self.model.text.replace(f"* exp(eta_{first})", f"* factor * exp(eta_{first})")
        text = text.replace(f'"y = {self.y}"', f'"y = abs({self.y}) * exp(eps)"')
        model = model_from(
            f'{text}\n[[residual]]\nnames = ["eps"]\nsd = [0.1]\n[parameters]\nfactor = 1.0'
        )
        draws = np.abs(self.predictions(100)).reshape(100, -1)
        limits = np.where(np.arange(draws.shape[1]) % 2, *np.quantile(draws, [0.5, 0.1], axis=0))
        table = self.study.records
        column = np.ones(len(table))
        column[table["EVID"].to_numpy() == 0] = np.maximum(limits, 1e-3 * np.median(draws.max(1)))
        study = bqlsim.load_study(table.with_columns(LLOQ=column), ties="sample_first")
        options = {
            "replicates": replicates,
            "seed": 1,
            "bins": [*self.times, 2 * self.times[-1]],
            "by": "ID",
            "predose": True,
        }
        factors = pl.DataFrame({"factor": np.geomspace(0.5, 2, 20)})

        def outcomes(screen):
            plain = bqlsim.check(model, study, screen=screen, **options)
            uncertain = bqlsim.check(model, study, uncertainty=factors, screen=screen, **options)
            swept = bqlsim.sweep(model, study, factors[::9], screen=screen, **options)
            assert not any(x.provenance.screen_disagreed for x in (plain, uncertain))
            return (
                plain.confirmed or 1.0,
                plain.counts,
                uncertain.counts,
                swept["expected_fraction"].to_numpy(),
            )

        (confirmed, *ours), (_, *theirs) = outcomes(True), outcomes(False)
        return confirmed, sum((a != b).sum() for a, b in zip(ours, theirs, strict=True))

    def effects(self, replicates, seed=1):
        """Those of the same draws, from a model that only shows them."""
        shown = " + ".join(f"(t == {i}) * eta_{name}" for i, name in enumerate(self.varying))
        rows = [(s, i) for s in range(len(DOSE_FACTORS)) for i in range(len(self.varying))]
        study = bqlsim.load_study(pl.DataFrame(rows, ["ID", "TIME"], orient="row"))
        model = self._model(f'observation = "y = {shown}"')
        values = bqlsim.simulate(model, study, replicates=replicates, seed=seed).read_all()
        return values["y"].to_numpy().reshape(-1, len(self.varying))

    def truth(self, replicates, seed=1, accelerate=lambda function: function):
        solution = _Solution(self, accelerate)
        draws = enumerate(self.effects(replicates, seed))
        return np.array([solution.at_samples(etas, DOSE_FACTORS[i % 3]) for i, etas in draws])


def errors(values, truth):
    """Each draw's largest, relative to the larger of the truth and a millionth of its largest.

    As in the manual, a draw's largest counts as at least 1e-12 of a high one.
    """
    sizes = np.abs(truth)
    largest = sizes.max(axis=1, keepdims=True)
    scale = np.maximum(sizes, 1e-6 * np.maximum(largest, 1e-12 * np.nanquantile(largest, 0.9)))
    return (np.abs(values - truth) / np.maximum(scale, 1e-300)).max(axis=1)


class _AsPython(ast.NodeTransformer):
    """The equations are Python already, but for their subscripts and their roots at zero."""

    def __init__(self, compartments):
        self.compartments = compartments

    def visit_Subscript(self, node):
        return ast.Subscript(
            node.value, ast.Constant(self.compartments.index(node.slice.id)), node.ctx
        )

    def visit_BinOp(self, node):
        node = self.generic_visit(node)
        is_whole = isinstance(node.right, ast.Constant) and isinstance(node.right.value, int)
        if isinstance(node.op, ast.Pow) and not is_whole:
            node.left = self._not_negative(node.left, 0.0)
        return node

    def visit_Call(self, node):
        node = self.generic_visit(node)
        if node.func.id in ("tad", "last_dose"):
            return ast.parse("t - dosed_at" if node.func.id == "tad" else "dosed", mode="eval").body
        if node.func.id in ("sqrt", "log"):
            node.args = [self._not_negative(node.args[0], 1e-300 * (node.func.id == "log"))]
        return node

    @staticmethod
    def _not_negative(node, least):
        return ast.Call(ast.Name("max"), [node, ast.Constant(least)], [])


class _Solution:
    def __init__(self, case, accelerate):
        self.case = case
        targets = [x.targets[0] for x in ast.parse(case.dynamics).body]
        self.names = [x.slice.id for x in targets if isinstance(x, ast.Subscript)]

        def python(text):
            return ast.unparse(_AsPython(self.names).visit(ast.parse(text))).splitlines()

        size, floor = len(self.names), "-math.inf" if case.signed else "0.0"
        lines = [
            *(f"{name} = values[{i}]" for i, name in enumerate([*case.varying, *case.fixed])),
            f"initial, d_dt, bioavailability = np.zeros({size}), np.zeros({size}), np.ones({size})",
            *python(case.individual),
        ]
        moving = [f"{name} = max(x[{i}], {floor})" for i, name in enumerate(self.names)]
        moving += python(case.dynamics)
        arguments = "x, t, values, inflow, dosed_at, dosed"
        functions = {
            "start(values)": [*lines, "return initial, bioavailability"],
            f"rates({arguments})": [*lines, *moving, "return d_dt + inflow"],
            f"observe({arguments})": [*lines, *moving, f"return {python(case.y)[0]}"],
        }
        scope = {**vars(math), "math": math, "np": np}
        for head, body in functions.items():
            exec("\n    ".join([f"def {head}:", *body]), scope)
        self.start, self.observe = scope["start"], scope["observe"]
        self.rates = accelerate(scope["rates"])

    def at_samples(self, etas, factor):
        case = self.case
        values = np.array([*(np.exp(etas) * list(case.varying.values())), *case.fixed.values()])
        amounts, fractions = self.start(values)
        events = [(time, 0, "sample", 0, 0, 0) for time in case.times]
        for first, amount, number, interval, further, rate in case._full_doses():
            for time in first + interval * np.arange(further + 1):
                events.append((time, 1, "dose", number - 1, factor * amount, factor * rate))
                if rate:
                    events.append((time + amount / rate, 1, "end", number - 1, 0, factor * rate))
        now, inflow, last, results = 0.0, np.zeros(len(amounts)), (0.0, 0.0), []
        for time, _, kind, place, amount, rate in sorted(events):
            if time > now and len(results) < len(case.times):
                amounts, now = self._advance(amounts, now, time, (values, inflow, *last)), time
            if kind == "sample":
                results.append(self.observe(amounts, time, values, inflow, *last))
            elif kind == "end":
                inflow[place] -= rate
            else:
                last = (float(time), float(amount))
                inflow[place] += rate
                amounts[place] += 0 if rate else amount * fractions[place]
        return results

    def _advance(self, amounts, start, end, arguments):
        def rates(elapsed, x):  # from zero, so that the first steps can be as short as they need
            return self.rates(x, start + elapsed, *arguments)

        span, longest = [0.0, end - start], self.case.max_step
        tolerances = {"rtol": 1e-11, "atol": self.case.atol}
        with warnings.catch_warnings(action="error", category=ODEintWarning):
            try:
                settings = {"mxstep": 10**5, "h0": 1e-12, "hmax": longest, "tcrit": span[1:]}
                return odeint(rates, amounts, span, tfirst=True, **tolerances, **settings)[-1]
            except ODEintWarning:  # LSODA now and then fails to notice stiffness
                pass
        solution = solve_ivp(
            rates, span, amounts, self.case.fallback, max_step=longest or np.inf, **tolerances
        )
        assert solution.success, solution.message
        return solution.y[:, -1]


GALLERY = {
    name: Case(**case) for name, case in tomllib.loads((DATA / "gallery.toml").read_text()).items()
}
