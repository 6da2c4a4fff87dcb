"""Says what keeps a model from giving early answers, and how to go on."""

from collections.abc import Iterator

from streamagent.config import Config
from streamagent.deciding.model import Model
from streamagent.deciding.rules import rules_for


def advice(config: Config, model: Model) -> Iterator[str]:
    rules, limit = (
        rules_for(config.policy, model, config.task.classes),
        config.policy.max_early_loss,
    )
    if rules.lacking and model.evidence is None:
        yield (
            "No early answers yet: this model is from before the limit on early loss. Train it"
            " again, let the service learn, or set policy.max_early_loss to null."
        )
    elif rules.lacking:
        needs = ", ".join(f"{runs} of {name}" for name, runs in rules.lacking.items())
        shared = model.evidence is not None and not model.evidence.apart.all()
        where = " from other plates or groups" if shared else ""
        yield (
            f"No early answers yet: to show that no class loses more than {100 * (limit or 0):g}%,"
            f" it needs more whole labelled runs{where} ({needs}). Until then runs are answered at"
            " their end. Add runs, let the service gather them, or raise policy.max_early_loss."
        )
    for (true, decided), runs in rules.unmeasured.items():
        yield (
            f"No run is called {decided} yet: policy.max_errors needs {runs} more whole labelled"
            f" runs of {true}. Until then such runs end as indeterminate."
        )
    for name, short in rules.short.items():
        lacking = f"needs {short} more whole runs; until then only {name} is given early"
        yield f"The guarantee for {name} {lacking if short else 'is calibrated'}."
