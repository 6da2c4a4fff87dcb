"""What has been worked out for a run stays on the device for as long as rounds use the run."""

from collections.abc import Callable, Sequence

from torch import Tensor

from streamagent.runs.example import Example


class Kept:
    """A row for each run of the last call. A run whose readings have changed counts as new."""

    def __init__(self) -> None:
        self._examples: Sequence[Example] = ()
        self._table: Tensor | None = None

    def rows(self, examples: Sequence[Example], work: Callable[[list[int]], Tensor]) -> Tensor:
        """`work` gives the rows for some places in `examples`."""
        had = {id(example.values): row for row, example in enumerate(self._examples)}
        rows = [had.get(id(example.values), -1) for example in examples]
        if self._table is None:
            table = work(list(range(len(examples))))
        else:
            table = self._table[rows]
            if new := [place for place, row in enumerate(rows) if row < 0]:
                table[new] = work(new)
        self._examples, self._table = examples, table
        return table
