"""The domain ai.onnx.ml, against scikit-learn's own predictions and against ONNX Runtime."""

import numpy as np
import pytest
import skl2onnx
from sklearn import ensemble, impute, linear_model, naive_bayes, neural_network, preprocessing, svm, tree
from sklearn.pipeline import make_pipeline

from onnx_text import assert_matches, check, compiled, model, normal, outputs, parse, peer_outputs, run

X = normal(150, 5)
TRAINED, UNSEEN = X[:120], X[120:]
VALUE = TRAINED[:, 0] + TRAINED[:, 1] * TRAINED[:, 2] + normal(120) / 4
SEEDED = {"random_state": 0}

CLASSIFIERS = {
    "logistic": lambda: make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression()),
    "linear_svc": svm.LinearSVC,
    "descent": lambda: make_pipeline(
        preprocessing.Normalizer(), linear_model.SGDClassifier("log_loss", **SEEDED)
    ),
    "svc": lambda: svm.SVC(),
    "svc_polynomial": lambda: svm.SVC(kernel="poly", coef0=1),
    "svc_probabilities": lambda: svm.SVC(probability=True, **SEEDED),
    "tree": lambda: tree.DecisionTreeClassifier(**SEEDED),
    "forest": lambda: ensemble.RandomForestClassifier(21, **SEEDED),
    "boosting": lambda: ensemble.GradientBoostingClassifier(n_estimators=12, **SEEDED),
    "bayes": naive_bayes.GaussianNB,
    "network": lambda: neural_network.MLPClassifier(8, solver="lbfgs", **SEEDED),
}
REGRESSORS = {
    "ridge": lambda: make_pipeline(impute.SimpleImputer(), linear_model.Ridge()),
    "svr": lambda: svm.SVR(kernel="sigmoid"),
    "extra_trees": lambda: ensemble.ExtraTreesRegressor(20, **SEEDED),
    "boosting": lambda: ensemble.GradientBoostingRegressor(n_estimators=30, **SEEDED),
}


def results_of(target, estimator, x):
    """With an open number of samples, and each output compared with ONNX Runtime's."""
    may_zip = hasattr(estimator, "predict_proba") or isinstance(estimator, svm.SVC)
    proto = skl2onnx.to_onnx(estimator, x, options={"zipmap": False} if may_zip else None)
    results = outputs(compiled(parse(proto, default_dyn_dim_value=(1, 64)), target), {"X": x})
    assert_matches(results, peer_outputs(proto, {"X": x}))
    return results


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("edges", [[0], [-1, 0, 1]], ids=["two_classes", "four_classes"])
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifier(target, name, edges):
    estimator = CLASSIFIERS[name]().fit(TRAINED, np.digitize(VALUE, edges) * 10 + 3)
    np.testing.assert_array_equal(results_of(target, estimator, UNSEEN)[0], estimator.predict(UNSEEN))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", REGRESSORS)
def test_regressor(target, name, dtype):
    estimator, x = REGRESSORS[name]().fit(TRAINED, VALUE), UNSEEN.astype(dtype)
    proto = skl2onnx.to_onnx(estimator, x)
    np.testing.assert_allclose(run(target, proto, {"X": x})[0].ravel(), estimator.predict(x), atol=1e-4)


def test_a_final_zip_map_gives_the_probabilities(target):
    estimator = CLASSIFIERS["forest"]().fit(TRAINED, np.digitize(VALUE, [-1, 1]))
    proto = skl2onnx.to_onnx(estimator, UNSEEN)
    assert proto.graph.node[-1].op_type == "ZipMap"
    np.testing.assert_allclose(
        run(target, proto, {"X": UNSEEN})[1], estimator.predict_proba(UNSEEN), atol=1e-6
    )


def test_strings_are_refused_by_name():
    estimator = CLASSIFIERS["tree"]().fit(TRAINED, np.where(VALUE > 0, "high", "low"))
    with pytest.raises(RuntimeError, match="classlabels_strings holds strings"):
        parse(skl2onnx.to_onnx(estimator, UNSEEN))


def stumps(mode, passes_nan=0, aggregate="SUM", child=1):
    """Two trees of one branch each. No leaf has a weight for the last of three targets."""
    attributes = f"""n_targets=3, aggregate_function="{aggregate}",
        nodes_treeids=[0,0,0,1,1,1], nodes_nodeids=[0,1,2,0,1,2], nodes_featureids=[0,0,0,0,0,0],
        nodes_modes=["{mode}","LEAF","LEAF","{mode}","LEAF","LEAF"], nodes_values=[0.1,0.0,0.0,2.0,0.0,0.0],
        nodes_truenodeids=[{child},0,0,1,0,0], nodes_falsenodeids=[2,0,0,2,0,0],
        nodes_missing_value_tracks_true=[{passes_nan},0,0,0,0,0], target_treeids=[0,0,1,1],
        target_nodeids=[1,2,1,2], target_ids=[0,0,0,1], target_weights=[1.0,2.0,4.0,-8.0]"""
    return model(f"(float[8,1] x) => (y) {{ y = ai.onnx.ml.TreeEnsembleRegressor<{attributes}>(x) }}")


AROUND = np.float32([-np.inf, np.nextafter(np.float32(0.1), 0), 0.1, 0.11, 2, 3, np.inf, np.nan])[:, None]


@pytest.mark.parametrize("passes_nan", [0, 1])
@pytest.mark.parametrize("mode", ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"])
def test_each_test_of_a_branch(target, mode, passes_nan):
    check(target, stumps(f"BRANCH_{mode}", passes_nan), x=AROUND)


@pytest.mark.parametrize("aggregate", ["AVERAGE", "MIN", "MAX"])
def test_each_aggregate(target, aggregate):
    check(target, stumps("BRANCH_LEQ", aggregate=aggregate), x=AROUND)


@pytest.mark.parametrize(("child", "message"), [(0, "cycle"), (7, "tree 0 has no node 7")])
def test_a_broken_tree_is_refused(child, message):
    with pytest.raises(RuntimeError, match=message):
        parse(stumps("BRANCH_LEQ", child=child))


def test_a_small_model_cannot_ask_for_a_huge_table():
    proto = stumps("BRANCH_LEQ")
    proto.graph.node[0].attribute[0].i = 2**31
    with pytest.raises(RuntimeError, match="too many for 4 weights"):
        parse(proto)


FLOATS, INTEGERS = np.float32([[1, np.nan], [0, 0], [-3, 2]]), np.array([[1, 7], [0, 2**53 + 1], [-3, 2]])


@pytest.mark.parametrize(
    ("call", "x"),
    [
        ("Imputer<imputed_value_floats=[5.0,6.0], replaced_value_float=nan>(x)", FLOATS),
        ("Imputer<imputed_value_int64s=[9], replaced_value_int64=-3>(x)", INTEGERS),
        (
            f"LabelEncoder<keys_int64s=[7,{2**53},2], values_floats=[0.5,1.5,2.5], default_float=9.0>(x)",
            INTEGERS,
        ),
        ("LabelEncoder<keys_floats=[2.0,0.0], values_int64s=[4,5]>(x)", FLOATS),
        ("OneHotEncoder<cats_int64s=[2,1,7]>(x)", INTEGERS),
        ("FeatureVectorizer<inputdimensions=[1,3]>(x, x)", FLOATS),
        *[(f'Normalizer<norm="{norm}">(x)', FLOATS[1:]) for norm in ["MAX", "L1", "L2"]],
    ],
)
def test_preprocessing(target, call, x):
    kind = "float" if x.dtype == np.float32 else "int64"
    check(target, model(f"({kind}[n,2] x) => (y) {{ y = ai.onnx.ml.{call} }}"), x=x)


def test_an_unknown_category_can_be_an_error(target):
    proto = model("(int64[1] x) => (y) { y = ai.onnx.ml.OneHotEncoder<cats_int64s=[2,1], zeros=0>(x) }")
    check(target, proto, x=[1])
    with pytest.raises(RuntimeError, match="none of the categories"):
        run(target, proto, {"x": np.array([3])})
