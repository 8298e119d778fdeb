"""A slow, readable simulator of one subject, written from NONMEM's rules.

It shares no code or method with the engine: doses are listed one by one, steady state is a long
history of them, and amounts move by SciPy's matrix exponential or its ODE solver.
"""

import heapq
import itertools
from dataclasses import dataclass, field

import numpy as np
from scipy.integrate import solve_ivp
from scipy.linalg import expm


@dataclass
class Individual:
    """The parameters that one record's covariates give. Dictionaries go by CMT."""

    rates: object  # a matrix, or a function of time and amounts
    initial: np.ndarray
    source: float | np.ndarray = 0.0
    lag: dict = field(default_factory=dict)
    bioavailability: dict = field(default_factory=dict)
    rate: dict = field(default_factory=dict)
    duration: dict = field(default_factory=dict)


@dataclass
class Infusion:
    compartment: int
    left: float
    rate: float | None  # None where the model sets it

    def speed(self, individual):
        return self.rate or individual.rate[self.compartment]


class Body:
    def __init__(self, time, amounts):
        self.time, self.amounts = time, np.array(amounts, dtype=float)
        self.infusions, self.pending, self.serial = [], [], itertools.count()

    def schedule(self, dose, individual, numbers):
        start = dose["TIME"] + individual.lag.get(dose["CMT"], 0)
        for number in numbers:
            due = start + number * dose["II"]
            heapq.heappush(self.pending, (due, next(self.serial), dose, individual))

    def run_until(self, time, individual, forward=False):
        while self.pending and self.pending[0][0] <= time + 1e-12:
            due, _, dose, at_dose = heapq.heappop(self.pending)
            self.flow_until(due, individual)
            self.enter(dose, at_dose if forward else individual)
        self.flow_until(time, individual)

    def enter(self, dose, individual):
        compartment, rate = dose["CMT"], dose["RATE"]
        amount = dose["AMT"] * individual.bioavailability.get(compartment, 1)
        if rate == 0:
            self.amounts[compartment - 1] += amount
        else:
            rate = amount / individual.duration[compartment] if rate == -2 else rate
            self.infusions.append(Infusion(compartment, amount, None if rate == -1 else rate))

    def flow_until(self, time, individual):
        while time - self.time > 1e-12:
            span = min([time - self.time] + [i.left / i.speed(individual) for i in self.infusions])
            inflow = np.zeros(len(self.amounts)) + individual.source
            for infusion in self.infusions:
                inflow[infusion.compartment - 1] += infusion.speed(individual)
                infusion.left -= infusion.speed(individual) * span
            self.infusions = [infusion for infusion in self.infusions if infusion.left > 1e-11]
            self.amounts = move(individual.rates, self.amounts, inflow, self.time, span)
            self.time += span


def move(rates, amounts, inflow, start, span):
    if callable(rates):
        interval, tolerances = (start, start + span), {"rtol": 1e-10, "atol": 1e-13}
        solution = solve_ivp(
            lambda t, x: rates(t, x) + inflow, interval, amounts, "LSODA", **tolerances
        )
        return solution.y[:, -1]
    generator = np.block([[rates, inflow[:, None]], [np.zeros((1, len(amounts) + 1))]])
    return (expm(generator * span) @ np.append(amounts, 1))[:-1]


def steady_state(dose, individual, history):
    """The body after this regimen has run for `history` time units."""
    earlier = int(history / dose["II"])
    body = Body(dose["TIME"] - earlier * dose["II"], individual.initial)
    body.schedule(dose, individual, range(-earlier, 0))
    body.run_until(dose["TIME"], individual)
    return body


def amounts_at_samples(records, individual_at, forward=False, history=400):
    """Samples x compartments. `individual_at(record)` gives that record's Individual."""
    body = previous = None
    result = []
    for record in records:
        individual = individual_at(record)
        if body is None or record["EVID"] in (3, 4):
            body = Body(record["TIME"], individual.initial)
        else:
            body.run_until(record["TIME"], previous if forward else individual, forward)
        if record["SS"] == 1:
            body = steady_state(record, individual, history)
        if record["SS"] == 2:
            steady = steady_state(record, individual, history)
            body.amounts += steady.amounts
            body.infusions += steady.infusions
            for due, _, dose, at_dose in steady.pending:
                heapq.heappush(body.pending, (due, next(body.serial), dose, at_dose))
        if record["EVID"] in (1, 4):
            body.schedule(record, individual, range(record["ADDL"] + 1))
            body.run_until(record["TIME"], individual, forward)
        if record["EVID"] == 0:
            result.append(body.amounts.copy())
        previous = individual
    return np.array(result)


def mammillary(cl, v, peripherals, ka=None):
    """The rate matrix of a named model; `peripherals` are (clearance, volume) pairs."""
    central = 0 if ka is None else 1
    rates = np.zeros((central + 1 + len(peripherals),) * 2)
    rates[central, central] = -cl / v
    flows = [] if ka is None else [(0, central, ka)]
    for index, (q, volume) in enumerate(peripherals, start=central + 1):
        flows += [(central, index, q / v), (index, central, q / volume)]
    for source, target, rate in flows:
        rates[source, source] -= rate
        rates[target, source] += rate
    return rates
