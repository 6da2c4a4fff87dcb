"""A study as one self-contained page."""

from streamagent.offline.report import TEMPLATES, picture
from streamagent.offline.study import figures
from streamagent.offline.study.findings import METRICS, PAIRS, Findings
from streamagent.offline.study.plan import BATCH, ONLINE, STATIC, Split


def study_report(title: str, findings: Findings, split: Split) -> str:
    plan = findings.plan
    drawn = {
        "trade_off": figures.trade_off(findings),
        "classes": figures.classes(split, plan.config.task),
        "embedding": figures.embedding(split.train, plan.config.task),
        "training": figures.training(findings, findings.policies("shaping")[0].trial),
        "top_rewards": figures.top_policies(findings, BATCH),
        "spread_rewards": figures.distributions(findings, BATCH),
        "top_static": figures.top_policies(findings, ("shaping", "linear", STATIC)),
        "top_variants": figures.top_policies(findings, ONLINE),
        "spread_variants": figures.distributions(findings, ONLINE),
    }
    return TEMPLATES.get_template("study.html").render(
        title=title,
        plan=plan,
        split=split,
        findings=findings,
        pictures={name: picture(figure) for name, figure in drawn.items()},
        metrics=METRICS,
        pairs=PAIRS,
        batch=BATCH,
        online=ONLINE,
    )
