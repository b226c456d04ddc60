"""Measure a long list of models, on an accelerator if that repays a compilation."""

import math
from typing import Any, NamedTuple

import numpy as np

from jreg._engine.linear.exact_fit import LEAST_UNEXPLAINED, Measures, Problem, models_per_job
from jreg._engine.runtime import scheduler
from jreg._engine.runtime.hardware import Run
from jreg._engine.runtime.hosts import Hosts
from jreg._engine.runtime.runner import NUMPY, padded, round_down, round_finely, round_up
from jreg._labels import scatter, sorted_by_label
from jreg.kernels._core.listed import Standardized
from jreg.kernels._core.measures import Columns, Plan, measure_packed

# A launch gives each device at most this many models, and this many array entries of work.
_MOST_MODELS, _MOST_ENTRIES = 2**16, 2**28
# Widths are compiled from this one up, in powers of two, if they have this share of the work.
_LEAST_WIDTH, _LEAST_SHARE = 8, 1 / 256
_SAMPLED = 2**14
# Every launch sends the problem's columns, so larger ones stay on the host.
_MOST_SENT_BYTES = 2**26
# With less time left than this, compiling could take the time in which NumPy would have answered.
_LEAST_SECONDS = 30


class _Launch(NamedTuple):
    """How the models of up to some width go to the devices."""

    data: Columns
    plan: Plan
    buffer: int
    chunk: int
    item_bytes: int


class ListMeasurer:
    """Does what `Problem.measure` does, for any part of a list of models packed as bits."""

    def __init__(self, problem: Problem, packed: np.ndarray, run: Run, **asked: bool) -> None:
        self._problem, self._packed, self._asked, self._runner = problem, packed, asked, NUMPY
        self._launches: dict[int, _Launch] = {}
        some, cv = _unpacked(packed[:: 1 + len(packed) // 1000]), asked["cv"]
        # A job should have this many models.
        self.step = models_per_job(problem, some, cv, run.tuning)
        entries = len(packed) / self.step * run.tuning.job_entries
        self.long = entries >= run.tuning.listed_entries_to_compile
        has_time = scheduler.seconds_left(run.deadline) > _LEAST_SECONDS
        if self.long and has_time and not problem.mixed.any() and run.hardware.double.wide:
            self._runner = run.hardware.double
            self._plan()

    def __call__(self, models: slice | np.ndarray) -> Measures:
        if not self._launches:
            return self._on_host(self._packed[models])
        words, widths = self._widths(self._packed[models])
        classes = self._classes.take(widths, mode="clip")
        out, unsure = Measures.unknown(len(words)), np.ones(len(words), dtype=bool)
        for width, (data, plan, *amounts) in self._launches.items():
            if len(own := np.flatnonzero(classes == width)):
                batch = (words.take(own, axis=0).view(np.uint8),)
                found = self._runner.map(measure_packed, batch, (data,), (plan,), *amounts)
                for field, values in zip((*out, unsure), found, strict=True):
                    if values is not None:
                        field[own] = values
        if self._asked["cv"]:
            out.cv[:] = self._problem.without_rounding(out.cv, out.rss)
        left = np.flatnonzero(unsure)
        for start in range(0, len(left), self._host_step):
            scheduler.check_cancelled()
            own = left[start : start + self._host_step]
            scatter(out, own, self._on_host(words[own].view(np.uint8)))
        return out

    def _on_host(self, packed: np.ndarray) -> Measures:
        return self._problem.measure(_unpacked(packed), **self._asked)

    def _widths(self, packed: np.ndarray) -> tuple[np.ndarray, Any]:
        """Return the models as whole words, which NumPy handles faster, and their widths."""
        length = self._terms_by_width[0][1].nbytes
        words = np.ascontiguousarray(padded(packed, len(packed), length)).view(np.uint64)
        return words, sum(width * sizes(words & terms) for width, terms in self._terms_by_width)

    def _plan(self) -> None:
        """Prepare the padded widths that have much of the work, as a sample of the list shows."""
        problem, bits = self._problem, 8 * round_up(self._packed.shape[1], 8, 2)
        self._terms_by_width = [
            (width, np.packbits(padded(problem.widths == width, bits)).view(np.uint64))
            for width in np.unique(problem.widths).tolist()
        ]
        rows = np.random.default_rng(0).integers(len(self._packed), size=_SAMPLED)
        counts = np.bincount(self._widths(self._packed[rows])[1]) * (len(self._packed) / _SAMPLED)
        widest = max(round_finely(len(counts) - 1), _LEAST_WIDTH)
        classes = [min(round_up(own, _LEAST_WIDTH, 2), widest) for own in range(widest + 1)]
        # The last class is for any wider model, which the host measures.
        self._classes, self._host_step = np.array([*classes, 0], np.int16), self.step
        costs = [problem.cost(own, self._asked["cv"]) for own in range(len(counts))]
        work, models = (np.bincount(classes[: len(counts)], w) for w in (counts * costs, counts))
        for width in np.flatnonzero(work >= _LEAST_SHARE * work.sum()).tolist():
            if launch := self._launch(width, math.ceil(models[width] / self._runner.total(1))):
                self._launches[width] = launch
                self.step = max(self.step, self._runner.total(launch.buffer))

    def _launch(self, width: int, models: int) -> _Launch | None:
        problem, cv = self._problem, self._asked["cv"]
        sample, cost = problem.sample, problem.cost(width, cv)
        if 8 * cost / (width + 1) * (sample.width + width) > _MOST_SENT_BYTES:
            return None
        data = _with_spare_columns(problem, width, cv)
        vif, condition = self._asked["vif"], self._asked.get("condition", False)
        ranks = bool(sample.kept.all()), data.folds is not None and problem.folds_have_full_rank
        wide = bool(vif and data.place.any())
        plan = Plan(width, vif, condition, wide, *ranks, LEAST_UNEXPLAINED)
        most = min(_MOST_MODELS, round_down(int(_MOST_ENTRIES / cost)))
        return _Launch(data, plan, min(most, round_up(models, 1, 4)), 1, _item_bytes(data, width))


def sizes(packed: np.ndarray) -> np.ndarray:
    """Count each model's terms. `einsum` adds up short rows faster than `sum` does."""
    return np.einsum("mb->m", np.bitwise_count(packed), dtype=np.intp)


def _unpacked(packed: np.ndarray) -> np.ndarray:
    return np.unpackbits(packed, axis=1).view(bool)


def _with_spare_columns(problem: Problem, spare: int, cv: bool) -> Columns:
    """Pad the problem to lengths that problems of about its size share."""
    sample, predictors = problem.sample, round_finely(max(problem.sample.width, _LEAST_WIDTH))
    places, total = np.append(np.arange(sample.width), predictors + spare), predictors + spare + 1
    spares = np.arange(predictors, predictors + spare)

    def spread(values: np.ndarray, fill: float = 0) -> np.ndarray:
        out = np.full((*values.shape[:-1], total), fill, dtype=values.dtype)
        out[..., places] = values
        return out

    def held_out(rows: np.ndarray) -> np.ndarray:
        return spread(padded(rows, *rows.shape[:-2], round_finely(rows.shape[-2])))

    def fitted(rows: np.ndarray) -> np.ndarray:
        height = round_finely(rows.shape[-2] - 1) + 1
        out = spread(padded(rows, *rows.shape[:-2], height + spare))
        out[..., height + np.arange(spare), spares] = 1
        return out

    rows, noise, tolerance = sample.standardized
    whole = Standardized(fitted(rows), spread(noise), spread(tolerance, tolerance.min()))
    starts = np.diff(problem.term_of, prepend=-1) != 0
    place = np.arange(sample.width) - np.flatnonzero(starts)[np.cumsum(starts) - 1]
    term_of = np.pad(problem.term_of, (0, predictors - sample.width), constant_values=-1)
    by_fold: dict[str, Any] = dict.fromkeys(["products", "folds", "each_row"])
    if cv and sample.leave_one_out:
        rows, unexplained = held_out(sample.each_row[0]), sample.each_row[1]
        by_fold["each_row"] = rows, 1 - padded(1 - unexplained, len(rows))
    elif cv and problem.fold_products is None:
        by_fold["folds"] = fitted(sample.folds[0]), held_out(sample.folds[1])
    elif cv:
        training = fitted(sample.folds[0])
        by_fold["products"] = training.mT @ training, held_out(sample.folds[1])
    arrays: Any = term_of, padded(place, total)
    return Columns(whole, *arrays, **by_fold)


def _item_bytes(data: Columns, width: int) -> int:
    rows = 6 * (len(data.whole.rows) + 2 * width)
    if data.each_row is not None:
        rows += 3 * len(data.each_row[0])
    elif (pair := data.products or data.folds) is not None:
        rows += 2 * len(pair[1]) * (pair[1].shape[1] + 2)
    return 8 * rows * (width + 1)


def describe(problem: Problem, packed: np.ndarray, run: Run, cv: bool = True) -> Measures:
    """Measure everything that a result's table shows. Every host must call this."""
    problem = problem.restrict(_unpacked(np.bitwise_or.reduce(packed, keepdims=True))[0])
    measure = ListMeasurer(problem, packed, run, cv=cv, vif=True, condition=True)
    found, hosts = Measures.unknown(len(packed)), run.hosts if measure.long else Hosts()

    def job(models: np.ndarray) -> None:
        scatter(found, models, measure(models))

    # In order of size, most jobs have models of one width, which make one batch.
    by_size = sorted_by_label(sizes(packed))[0]
    own = hosts.own(by_size)
    jobs = [own[at : at + measure.step] for at in range(0, len(own), measure.step)]
    scheduler.for_each(job, jobs, len(own), "Tabulating", run.progress)
    if hosts.count > 1:
        for host, theirs in enumerate(hosts.gather([field[own] for field in found])):
            scatter(found, by_size[host :: hosts.count], theirs)
    return found
