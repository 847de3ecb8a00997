"""The response: its levels, their order, and each row's code."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxglm.errors import DataError, TooFewLevels, listing, nearest, warn
from jaxglm.formula.column import Column, plain_label, positions_among
from jaxglm.formula.proportions import holds_proportions


@dataclass(frozen=True)
class Needs:
    """What a model asks of its response. The flags that a family has too are described there."""

    title: str
    fixed_levels: int | None
    ordinal: bool
    slopes_per_level: bool
    numeric: bool
    counts_events: bool
    has_dispersion: bool
    flat_cost: bool  # a row costs the same whatever the number of levels
    spaced_by: str | None  # what gives the spacing of the levels a meaning
    check_numbers: Callable[[str, np.ndarray], None] | None = None  # refuses a response outside the support


@dataclass(frozen=True)
class Response:
    """The name and the levels of a model's response. A numeric response has no levels."""

    name: str
    levels: list[Hashable]  # in the user's order
    reference: int  # the position in `levels` of the model's level 0
    left_out: list[Hashable]  # declared levels without rows
    first: int = 0  # the number of declared levels that are left out below the lowest

    @cached_property
    def model_order(self) -> list[int]:
        """Positions in `levels`, the reference first."""
        return sorted(range(len(self.levels)), key=lambda position: position != self.reference)

    @cached_property
    def model_levels(self) -> list[str]:
        return [str(self.levels[position]) for position in self.model_order]

    def outcome(self, y: np.ndarray) -> "Outcome":
        """Turn codes into `model_levels` back into an outcome, which declares these levels."""
        if not self.levels:
            return Outcome.of_numbers(self.name, y)
        return Outcome(self.name, np.array(self.model_order)[y], self.levels, ordered=True, declared=True)

    def codes(self, outcome: "Outcome") -> np.ndarray:
        """Code the rows of another outcome by these levels. A row with a missing or unknown label gets code 0."""
        if outcome.numbers is not None:
            return np.where(outcome.codes < 0, 0, outcome.numbers)
        positions = np.maximum(positions_among(outcome.labels, self.levels), 0)
        return np.append(np.argsort(self.model_order)[positions], 0).astype(np.int32)[outcome.codes]

    def reference_for(self, needs: Needs) -> Hashable:
        """Return the reference level, if the family has one."""
        return self.levels[self.reference] if needs.slopes_per_level else None

    def warn_of_empty_levels(self) -> None:
        if self.left_out:
            warn(f"The level {listing(self.left_out)} of {self.name!r} has no rows and is left out.")


@dataclass(frozen=True)
class Outcome:
    """The response as it was given, before it is known which rows are used."""

    name: str
    codes: np.ndarray  # -1 where missing
    labels: list[Hashable]
    ordered: bool  # the order of the labels was chosen by the user, or is that of numbers
    declared: bool  # the user named every label, so one without rows deserves a warning
    numbers: np.ndarray | None = None  # of a numeric response, which has no labels

    @classmethod
    def read(cls, column: Column, needs: Needs, levels_given: bool) -> "Outcome":
        """Read a column as numbers or as labels, whichever the family needs."""
        if needs.fixed_levels == 2 and holds_proportions(column):
            raise DataError(f"{column.name!r} holds proportions, which only fit, fit_arrays and fit_groups take.")
        if not needs.numeric:
            return cls.of_labels(column, levels_given)
        numbers = column.numbers(f"The {needs.title} family needs a numeric response.")
        if needs.check_numbers:
            needs.check_numbers(column.name, numbers)
        return cls.of_numbers(column.name, numbers.copy())

    @classmethod
    def of_numbers(cls, name: str, numbers: np.ndarray) -> "Outcome":
        return cls(name, -np.isnan(numbers).astype(np.int8), [], ordered=True, declared=False, numbers=numbers)

    @classmethod
    def of_labels(cls, column: Column, levels_given: bool) -> "Outcome":
        if column.values.dtype == np.float64:
            column.numbers()  # refuses infinities
        elif not levels_given:
            column.refuse_untidy_labels("list the levels in levels=[...].")
        codes, labels = column.labels()
        if column.is_text:
            order = sorted(range(len(labels)), key=lambda code: str(labels[code]).casefold())
            codes, labels = np.r_[np.argsort(order), -1][codes], [labels[code] for code in order]
        ordered = column.is_number or bool(getattr(column.values, "ordered", False))
        return cls(column.name, codes, [plain_label(label) for label in labels], ordered, column.declared)

    @classmethod
    def of_counts(cls, names: Sequence[Hashable], codes: np.ndarray, needs: Needs) -> "Outcome":
        """Read a table of counts. `codes` says which of its columns each row of the long form came from."""
        if needs.numeric:
            raise DataError(f"The {needs.title} family takes one response column, not {listing(names)}.")
        if needs.fixed_levels == 2 and len(names) == 2:  # events come first in the table, but are the second level
            return cls("response", 1 - codes, list(names)[::-1], ordered=True, declared=True)
        return cls("response", codes, list(names), ordered=True, declared=True)

    def labels_with_rows(self) -> list[Hashable]:
        """List the labels that have rows. A short list is returned whole, as it is under every limit."""
        if len(self.labels) <= 12:
            return self.labels
        return [self.labels[code] for code in np.flatnonzero(np.bincount(self.codes[self.codes >= 0]))]

    def settle(
        self,
        used: np.ndarray,
        needs: Needs,
        levels: Iterable[Hashable] | None = None,
        reference: Hashable = None,
        memo: dict[str, tuple[Response, np.ndarray | None]] | None = None,
    ) -> tuple[Response, np.ndarray]:
        """Order the levels that have `used` rows, and return them with `y`.

        `y` holds codes into `Response.model_levels`, or the numbers of a response without levels. It is 0 in the rows
        that are not used. Outcomes with the same `needs` and `levels` may share a `memo`.
        """
        everything = used.all()
        if self.numbers is not None:
            self._check_numbers(self.numbers if everything else self.numbers[used], needs)
            return Response(self.name, [], 0, []), self.numbers if everything else np.where(used, self.numbers, 0)
        seen = _seen(self.codes if everything else self.codes[used], len(self.labels))
        memo = {} if memo is None else memo
        key = repr((self.labels, seen.tobytes(), self.ordered, self.declared, reference))
        if key not in memo:
            memo[key] = self._settled_labels(seen, needs, levels, reference)
        response, codes = memo[key]
        y = self.codes if codes is None else codes[self.codes]
        return replace(response, name=self.name), y if everything else np.where(used, y, 0)

    def _settled_labels(
        self, seen: np.ndarray, needs: Needs, levels: Iterable[Hashable] | None, reference: Hashable
    ) -> tuple[Response, np.ndarray | None]:
        """Return the response and the new code of each label, or None for codes that stay as they are."""
        candidates = self._candidates(seen, needs, levels)
        positions = positions_among(self.labels, candidates)
        if (positions[seen] < 0).any():
            strays = [label for label, stray in zip(self.labels, seen & (positions < 0), strict=True) if stray]
            raise DataError(f"{self.name!r} holds {listing(strays)}, missing from levels=[{listing(candidates)}].")
        kept = np.array(sorted(set(positions[seen].tolist())), int)
        found = [candidates[position] for position in kept]
        self._check_count(found, needs)
        left_out = self._left_out(candidates, kept, needs)
        first = self._reference(found, needs, reference)
        rank = np.searchsorted(kept, positions)
        code = np.where(rank == first, 0, rank + (rank < first)).astype(np.int32)
        is_same = (code == np.arange(len(code))).all()
        return Response(self.name, found, first, left_out, int(kept[0])), None if is_same else code

    def _check_numbers(self, numbers: np.ndarray, needs: Needs) -> None:
        constant = (numbers == numbers[:1]).all()
        if not len(numbers) or (constant and (needs.has_dispersion or (needs.counts_events and not numbers[0]))):
            raise self._too_few(numbers[:1].tolist())

    def _too_few(self, found: list[Hashable]) -> TooFewLevels:
        return TooFewLevels(
            f"{self.name!r} has only the value {listing(found)} in the rows used, so nothing can be fitted."
        )

    def _candidates(self, seen: np.ndarray, needs: Needs, levels: Iterable[Hashable] | None) -> list[Hashable]:
        if levels is not None:
            if isinstance(levels, str | set | frozenset) or not np.iterable(levels):
                raise DataError(f"levels={levels!r} should be a list of the response's values, in order.")
            levels = [plain_label(level.item() if isinstance(level, np.generic) else level) for level in levels]
            if len(set(levels)) < len(levels):
                raise DataError(f"levels=[{listing(levels)}] names a level twice.")
            return levels
        present = [label for label, is_seen in zip(self.labels, seen, strict=True) if is_seen]
        if needs.ordinal and not self.ordered and len(present) > 1:
            raise DataError(
                f"The levels of {self.name!r} have no order. Pass levels=[{listing(present, 30)}], rearranged from "
                "lowest to highest, or make the column an ordered Categorical."
            )
        return self.labels if self.declared else present

    def _check_count(self, found: list[Hashable], needs: Needs) -> None:
        if len(found) < 2:
            raise self._too_few(found)
        if len(found) != (needs.fixed_levels or len(found)):
            raise DataError(
                f"The {needs.title} family needs {needs.fixed_levels} values, but {self.name!r} has {len(found)}: "
                f"{listing(found)}. Recode it, use Categorical or an ordinal family, or give counts of events "
                "as 'events + non_events ~ x'."
            )

    def _left_out(self, candidates: list[Hashable], kept: np.ndarray, needs: Needs) -> list[Hashable]:
        empty = sorted(set(range(len(candidates))) - set(kept.tolist()))
        interior = [candidates[position] for position in empty if kept[0] < position < kept[-1]]
        if interior and needs.spaced_by:
            raise TooFewLevels(
                f"The level {listing(interior)} of {self.name!r} has no rows. Leaving it out would change what the "
                f"{needs.spaced_by} mean. If that is intended, take it out of the levels."
            )
        return [candidates[position] for position in empty]

    def _reference(self, found: list[Hashable], needs: Needs, reference: Hashable) -> int:
        if reference is None:
            return 0
        if not needs.slopes_per_level:
            raise DataError(f"The {needs.title} family has no reference level. Set the order with levels=[...].")
        position = int(positions_among([reference], found)[0])
        if position < 0:
            raise TooFewLevels(
                f"reference={reference!r} is not a level of {self.name!r} with rows. {nearest(reference, found)}"
            )
        return position


def _seen(codes: np.ndarray, n_labels: int) -> np.ndarray:
    """The first rows usually show every label, which saves counting them all."""
    seen = np.bincount(codes[:256], minlength=n_labels) > 0
    return seen if seen.all() else np.bincount(codes, minlength=n_labels) > 0
