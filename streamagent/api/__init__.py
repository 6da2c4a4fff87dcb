"""The Python API: the service's own core, in scikit-learn's and river's habits.

`classifier` is what users call. It reads its arguments through `parameters`, `data` and `labels`,
and keeps its model, its open runs and its online learning in a `live.Live`.
"""

from streamagent.api.classifier import EarlyClassifier
from streamagent.api.scoring import cost_scorer

__all__ = ["EarlyClassifier", "cost_scorer"]
