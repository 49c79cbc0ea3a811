import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuclust import TableEncoder, load, save

pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")
pa = pytest.importorskip("pyarrow")


@parametrize_with_checks([TableEncoder()])
def test_follows_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("scale", "peer"),
    [("standard", "StandardScaler"), ("minmax", "MinMaxScaler"), ("robust", "RobustScaler")],
)
def test_numbers_scale_as_in_scikit_learn(scale, peer):
    X = np.random.default_rng(0).lognormal(size=(50, 3))
    expected = getattr(preprocessing, peer)().fit_transform(X)
    assert_allclose(TableEncoder(scale).fit_transform(X), expected, atol=1e-12)


@pytest.mark.parametrize("tiny", [1e-12, 1e-200])
def test_a_constant_is_zero_beside_a_tiny_column(tiny):
    X = np.array([[0.1, tiny], [0.1, -tiny]] * 3)
    assert_array_equal(TableEncoder().fit_transform(X), [[0, 1], [0, -1]] * 3)


def test_robust_scaling_of_a_mostly_constant_column_ignores_its_unit():
    X = np.array([[0.0]] * 9 + [[5.0]])
    assert_allclose(TableEncoder("robust").fit_transform(X * 1000)[-1], 10 / 3)


def test_a_category_counts_as_one_column():
    frame = pd.DataFrame({"plan": list("aaabbcde")})
    assert TableEncoder().fit_transform(frame).var(axis=0).sum() == pytest.approx(1)
    rows = TableEncoder("minmax").fit_transform(frame)
    assert np.linalg.norm(rows[0] - rows[3]) == pytest.approx(1)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_missing_values_unseen_levels_and_column_order(make):
    encoder = TableEncoder(None).fit(make({"age": [1, 2, 9, None, 2], "plan": ["a", "a", "a", "b", None]}))
    assert (encoder.n_missing_, encoder.fill_values_) == ({"age": 1, "plan": 1}, {"age": 2})
    assert encoder.get_feature_names_out().tolist() == ["age", "plan_a", "plan_b"]
    rows = encoder.transform(make({"plan": ["b", "new", None], "age": [None, 5, 6]}))
    assert_allclose(rows * [1, 2**0.5, 2**0.5], [[2, 0, 1], [5, 0, 0], [6, 0.75, 0.25]])


def test_float32_stays_float32_beside_categories():
    frame = pd.DataFrame({"x": np.float32([1, 3, np.nan]), "plan": ["a", "b", "b"]})
    rows = TableEncoder().fit_transform(frame)
    assert (rows.dtype, rows[:, 0].tolist()) == (np.float32, [-1, 1, 0])


def test_refusals_name_the_cause():
    with pytest.raises(ValueError, match="'who' of X has 5,000 levels"):
        TableEncoder().fit(pd.DataFrame({"who": [f"u{i}" for i in range(5000)]}))
    with pytest.raises(ValueError, match="inf at row 1, column 'x'"):
        TableEncoder().fit(pd.DataFrame({"x": [0, np.inf]}))
    with pytest.raises(ValueError, match="scale must be one of"):
        TableEncoder("z").fit([[1.0]])


def test_a_weight_counts_as_copies_and_survives_saving(tmp_path):
    frame = pd.DataFrame({"x": [0.0, 1, 5], "plan": list("aab")})
    save(TableEncoder(weights={"x": 2, 1: 3}).fit(frame), tmp_path / "m")
    encoder = load(tmp_path / "m")
    copies = TableEncoder().fit_transform(frame.assign(x2=frame.x, plan2=frame.plan, plan3=frame.plan))
    assert_allclose(pdist(encoder.transform(frame)), pdist(copies))


@pytest.mark.parametrize("n", [1, 2, 7, 20_000])
def test_the_fill_is_the_median_at_any_length(n):
    x = np.random.default_rng(n).normal(size=n)
    rows = TableEncoder(None).fit_transform(np.r_[x, np.nan][:, None])
    assert_array_equal(rows[:, 0], np.r_[x, np.median(x)])


def test_rows_keep_their_index_in_a_column_transformer():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"a": [30, 10, 20], "b": [3, 1, 2]}, index=[2, 0, 1])
    steps = ColumnTransformer([("encode", TableEncoder(), ["a"])], remainder="passthrough")
    encoded = steps.set_output(transform="pandas").fit_transform(frame)
    assert encoded.round(2).to_numpy().tolist() == [[1.22, 3], [-1.22, 1], [0, 2]]
    assert list(encoded.index) == [2, 0, 1]


@pytest.mark.parametrize("n_rows", [900, None])
def test_an_identifier_is_refused_by_name(data_folder, n_rows):
    frame = pytest.importorskip("pandas").read_csv(data_folder / "tables/telco_churn.csv.gz", nrows=n_rows)
    with pytest.raises(ValueError, match="customerID"):
        TableEncoder().fit(frame)
    assert TableEncoder().fit_transform(frame.drop(columns=["customerID", "TotalCharges"])).shape[1] < 50
