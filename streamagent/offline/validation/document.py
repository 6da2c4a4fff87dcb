"""A set of figures with its verdict and its sources, as text, JSON and a page."""

import json
import time
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from typing import Any

from streamagent.formats.codec import timestamp
from streamagent.offline.validation.cases import Case
from streamagent.offline.validation.figures import Figures
from streamagent.offline.validation.intervals import Estimate
from streamagent.offline.validation.verdict import Verdict

MOST_LISTED = 500  # wrong runs on the page, which is meant to be printed; the JSON has them all


@dataclass(frozen=True)
class Document:
    title: str
    verdict: Verdict
    figures: Figures | None  # None where no run has a label
    cases: list[Case]
    method: list[str]  # sentences on where the figures come from
    source: dict[str, Any]  # the same for programs
    settings: dict[str, Any]
    forward: Figures | None = None
    operating_points: dict[float | None, Figures] = field(default_factory=dict)
    versions: dict[int | None, Figures] = field(default_factory=dict)

    @property
    def wrong(self) -> list[Case]:
        return [case for case in self.cases if case.decision.label != case.label]

    def as_json(self) -> str:
        wrong = [
            {
                "run_id": case.decision.run_id,
                "true_label": case.label,
                "label": case.decision.label,
                "whole_run_label": case.whole or None,
                "step": case.decision.step,
                "reason": case.decision.reason,
                "model_version": case.decision.model_version,
            }
            for case in self.wrong
        ]
        body = {
            "verdict": self.verdict,
            **self.source,
            **(vars(self.figures) if self.figures else {"runs": 0}),
            "forward": self.forward,
            "operating_points": [
                {"settings": {"policy.max_early_loss": limit}, **vars(found)}
                for limit, found in self.operating_points.items()
            ],
            "versions": [{"model_version": v, **vars(found)} for v, found in self.versions.items()],
            "wrong": wrong,
            "settings": self.settings,
            "version": version("streamagent"),
        }
        return json.dumps(body, indent=2, default=asdict)

    def as_text(self) -> str:
        lines = [f"{self.verdict.headline}. {self.verdict.reason}"]
        lines += [f"- {caution}" for caution in self.verdict.cautions]
        if found := self.figures:
            lines += ["", *_columns(_overall(found, self.forward)), ""]
            rows = [["class", "runs", "recall", "from the whole run", "early loss"]]
            for name, row in found.classes.items():
                shares = row.recall, row.whole_run_recall, row.early_loss
                rows.append([name, f"{row.runs:,}", *(str(share or "-") for share in shares)])
            lines += _columns(rows)
        for key, table in (
            ("policy.max_early_loss", self.operating_points),
            ("model version", self.versions),
        ):
            rows = [
                [json.dumps(name), f"{part.runs:,}", *map(str, (part.accuracy, part.sooner))]
                for name, part in table.items()
            ]
            lines += ["", *_columns([[key, "runs", "accuracy", "sooner"], *rows])] * bool(rows)
        return "\n".join([*lines, "", *self.method])

    def as_html(self) -> str:
        from streamagent.offline.report import TEMPLATES  # it takes a second to import

        return TEMPLATES.get_template("validation.html").render(
            **vars(self),
            wrong=self.wrong,
            most_listed=MOST_LISTED,
            version=version("streamagent"),
            made=timestamp(time.time())[:10],
        )


def _overall(found: Figures, forward: Figures | None) -> list[list[str]]:
    def hours(gain: Estimate | None) -> str:
        return f", or {gain.value:.1f} hours" if gain else ""

    rows = [
        ["runs", f"{found.runs:,}"],
        ["accuracy", str(found.accuracy)],
        ["from the whole run", str(found.whole_run_accuracy or "-")],
        *[["indeterminate", str(found.indeterminate)]] * bool(found.indeterminate),
        ["sooner", f"{found.sooner}{hours(found.hours_sooner)}"],
        ["freed", f"{found.freed}{hours(found.hours_freed)}"],
    ]
    return [*rows, ["on the latest plates", f"{forward.accuracy} right"]] if forward else rows


def _columns(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
