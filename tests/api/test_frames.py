import numpy as np
import pandas as pd
import polars as pl
import pytest

from streamagent import EarlyClassifier, InputError
from tests.api.slopes import QUICK, slopes

X, Y = slopes(0, 40)
X = np.hstack([X, np.random.default_rng(5).normal(size=X.shape)])
X[3, 0, 4] = np.nan
IDS = [f"r{i}" for i in range(len(X))]  # not in sorted order
COLUMNS = {
    "run_id": np.repeat(IDS, 12),
    "step": np.tile(np.arange(1, 13), len(X)),
    "od": X[:, 0].ravel(),
    "ph": X[:, 1].ravel(),
}
LONG, BY_ROW = pd.DataFrame(COLUMNS), np.repeat(Y, 12)
TIMED = LONG.assign(time=pd.to_timedelta(LONG.step * 10, "min")).drop(columns="step")
EACH = [pd.DataFrame(run.T, columns=["od", "ph"]) for run in X]


@pytest.fixture(scope="module")
def fitted():
    return EarlyClassifier(task={"channels": ["od", "ph"]}, learning=QUICK).fit(X, Y)


@pytest.mark.parametrize(
    "form",
    [
        LONG,
        LONG[["ph", "step", "od", "run_id"]].convert_dtypes(),
        LONG.assign(step=LONG.step - 1).set_index(["run_id", "step"]),
        LONG.sort_values("step", kind="stable").astype({"run_id": "category"}),
        TIMED,
        pl.DataFrame(COLUMNS),
        pl.LazyFrame(COLUMNS),
        EACH,
        [frame[["ph", "od"]] for frame in EACH],
        [frame[::-1] for _, frame in LONG.groupby("run_id", sort=False)],
        pl.DataFrame(COLUMNS).drop("step").partition_by("run_id"),
        [{"ph": ph, "od": od} for od, ph in X],
        [pd.DataFrame(run) for run in X],
    ],
)
def test_each_form_gets_what_the_array_gets(fitted, form):
    assert (fitted.predict_proba(form) == fitted.predict_proba(X)).all()


@pytest.mark.parametrize(
    ("form", "y"),
    [
        (EACH, pd.Series(Y, index=range(40, 0, -1), dtype="Int64")),
        (LONG, pd.Series(BY_ROW)),
        (LONG, LONG.assign(y=BY_ROW).groupby("run_id").y.first()),
        (pl.DataFrame(COLUMNS | {"label": BY_ROW * 1.0}), None),
    ],
)
def test_columns_become_channels_and_each_run_gets_its_label(form, y):
    classifier = EarlyClassifier(learning=QUICK).fit(form, y)
    assert classifier.config.task.channels == ("od", "ph")
    assert [int(run.label) for run in classifier.model.examples] == Y.tolist()
    assert classifier.score(form, y) == np.mean(classifier.predict(X) == Y) > 0.9


def test_plates_facts_and_the_interval_come_from_columns():
    run = np.repeat(np.arange(40), 12)
    frame = TIMED.assign(run_id=run % 10, plate=run // 10, dose=run % 3, label=BY_ROW)
    classifier = EarlyClassifier(task={"facts": ["dose"]}, learning=QUICK).fit(frame)
    last = classifier.decide(frame)[-2]
    assert (last.run_id, last.plate, last.facts) == ("3/8", "3", {"dose": 2})
    assert len(classifier.decide_plates(frame)) == 4 and classifier.model.interval == 600
    assert classifier.score(frame, frame.groupby(["plate", "run_id"]).label.first()[::-1]) > 0.9


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        (EACH[0], r"one run of steps x channels as \[X\]"),
        (LONG.drop(columns="ph"), "no column 'ph'"),
        ([EACH[0], EACH[1][["od"]]], "run 1 must be a frame like run 0"),
        (LONG.assign(step=1), "other values for the same step"),
        (pd.concat([TIMED, TIMED[:2].assign(run_id="x", od=None, ph=None)]), "no values"),
        ({"od": X[0, 0], "ph": X[0, 1]}, "list of runs"),
        ([{"od": X[0, 0]}], "each of the channels"),
    ],
)
def test_a_bad_frame_names_its_cause(fitted, form, cause):
    with pytest.raises(InputError, match=cause):
        fitted.predict(form)


def test_frames_with_a_column_for_each_step_are_refused():
    with pytest.raises(InputError, match="12 channels of only 2 steps"):
        EarlyClassifier().fit([pd.DataFrame(run).add_prefix("at") for run in X], Y)
