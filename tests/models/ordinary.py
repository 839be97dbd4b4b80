"""Scikit-learn models as people really write them, each with rows to fit it on."""

import numpy as np
import pandas as pd
from scipy import stats
from sklearn import (
    calibration,
    cluster,
    compose,
    decomposition,
    discriminant_analysis,
    dummy,
    ensemble,
    feature_selection,
    gaussian_process,
    impute,
    kernel_approximation,
    kernel_ridge,
    linear_model,
    metrics,
    mixture,
    model_selection,
    multiclass,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.experimental import enable_halving_search_cv, enable_iterative_imputer  # noqa: F401
from sklearn.feature_extraction import text
from sklearn.gaussian_process import kernels
from sklearn.pipeline import make_pipeline, make_union

rng = np.random.default_rng(0)
NUMBERS = pd.DataFrame(rng.uniform(1, 2, (48, 3)), columns=["a", "b", "c"])
MIXED = NUMBERS.assign(ward=rng.choice(["01", "02", "x"], 48), note=["fine day", "bad day"] * 24)
AMOUNT = (NUMBERS["a"] + rng.uniform(0, 1, 48)).to_numpy()
LABEL = np.where(np.median(AMOUNT) < AMOUNT, "yes", "no")

Logistic = linear_model.LogisticRegression
Ridge = linear_model.Ridge
Tree = tree.DecisionTreeClassifier
Hist = ensemble.HistGradientBoostingRegressor
Boosting = ensemble.GradientBoostingRegressor
GRID = {"C": [0.1, 1]}


def classifiers():
    search = model_selection.GridSearchCV
    folds = model_selection
    scaled = make_pipeline(preprocessing.StandardScaler(), Tree(random_state=0))
    return [
        Logistic(class_weight={"no": 1, "yes": 2}),
        linear_model.LogisticRegressionCV(Cs=2, cv=2),
        linear_model.RidgeClassifierCV(),
        linear_model.SGDClassifier(loss="log_loss"),
        linear_model.Perceptron(),
        svm.LinearSVC(),
        svm.NuSVC(),
        Tree(),
        dummy.DummyClassifier(),
        naive_bayes.GaussianNB(),
        naive_bayes.MultinomialNB(),
        discriminant_analysis.LinearDiscriminantAnalysis(),
        discriminant_analysis.QuadraticDiscriminantAnalysis(),
        neighbors.KNeighborsClassifier(),
        neighbors.KNeighborsClassifier(metric="chebyshev", algorithm="ball_tree"),
        neural_network.MLPClassifier((3,), max_iter=3),
        gaussian_process.GaussianProcessClassifier(optimizer=None),
        ensemble.RandomForestClassifier(2),
        ensemble.ExtraTreesClassifier(2),
        ensemble.AdaBoostClassifier(n_estimators=2),
        ensemble.GradientBoostingClassifier(n_estimators=2, loss="exponential"),
        ensemble.HistGradientBoostingClassifier(max_iter=2, min_samples_leaf=5),
        ensemble.BaggingClassifier(n_estimators=2, max_features=2),
        ensemble.BaggingClassifier(scaled, 2),
        ensemble.BaggingClassifier(make_pipeline(preprocessing.PolynomialFeatures(), Tree()), 2),
        ensemble.VotingClassifier([("a", Logistic()), ("b", scaled)], voting="soft"),
        ensemble.StackingClassifier([("a", Logistic()), ("b", scaled)], Tree(), cv=2),
        calibration.CalibratedClassifierCV(svm.SVC(), cv=2),
        calibration.CalibratedClassifierCV(Logistic(), cv=2, method="isotonic"),
        multiclass.OneVsRestClassifier(Logistic()),
        search(Logistic(), GRID, cv=2, scoring="roc_auc"),
        search(Logistic(), GRID, cv=folds.ShuffleSplit(2), scoring="neg_log_loss"),
        search(Logistic(), GRID, cv=2, scoring=["f1_macro", "accuracy"], refit="accuracy"),
        search(
            Logistic(),
            GRID,
            cv=folds.RepeatedStratifiedKFold(n_splits=2, n_repeats=1),
            scoring=metrics.make_scorer(metrics.cohen_kappa_score),
        ),
        search(scaled, {"standardscaler": [preprocessing.MinMaxScaler(), "passthrough"]}, cv=2),
        search(Tree(), {"max_depth": range(1, 3), "class_weight": [None, "balanced"]}, cv=2),
        folds.RandomizedSearchCV(Logistic(), {"C": stats.loguniform(0.1, 1)}, n_iter=2, cv=2),
        folds.RandomizedSearchCV(Tree(), {"max_depth": stats.randint(1, 4)}, n_iter=2, cv=2),
        folds.HalvingGridSearchCV(Logistic(), GRID, cv=2),
        folds.TunedThresholdClassifierCV(Logistic(), cv=2, thresholds=3),
        feature_selection.RFECV(Logistic(), cv=2),
    ]


def regressors():
    smooth = kernels.ExpSineSquared() * kernels.RBF() ** 2 + kernels.WhiteKernel()
    return [
        linear_model.LinearRegression(),
        linear_model.ElasticNetCV(alphas=2, cv=model_selection.TimeSeriesSplit(2)),
        linear_model.BayesianRidge(),
        linear_model.HuberRegressor(),
        linear_model.QuantileRegressor(),
        linear_model.RANSACRegressor(max_trials=2),
        linear_model.PoissonRegressor(),
        linear_model.GammaRegressor(),
        linear_model.TweedieRegressor(power=1.5),
        linear_model.TweedieRegressor(),
        kernel_ridge.KernelRidge(),
        svm.SVR(),
        gaussian_process.GaussianProcessRegressor(smooth, optimizer=None),
        Boosting(n_estimators=2, loss="huber"),
        Boosting(n_estimators=2, loss="quantile"),
        Hist(max_iter=2, loss="poisson"),
        Hist(max_iter=2, loss="absolute_error"),
        compose.TransformedTargetRegressor(Ridge(), func=np.log1p, inverse_func=np.expm1),
        model_selection.GridSearchCV(Ridge(), {"alpha": [1]}, scoring="neg_mean_absolute_error"),
    ]


def transformers():
    select = feature_selection
    return [
        preprocessing.SplineTransformer(),
        preprocessing.KBinsDiscretizer(2),
        preprocessing.PowerTransformer(),
        preprocessing.QuantileTransformer(n_quantiles=5),
        preprocessing.RobustScaler().set_output(transform="pandas"),
        preprocessing.FunctionTransformer(np.clip, kw_args={"a_min": 1.2, "a_max": 1.8}),
        preprocessing.FunctionTransformer(np.nan_to_num),
        impute.KNNImputer(),
        impute.IterativeImputer(max_iter=1),
        decomposition.PCA(2),
        cluster.KMeans(2),
        cluster.FeatureAgglomeration(),
        kernel_approximation.Nystroem(n_components=3),
        ensemble.RandomTreesEmbedding(2),
        select.SelectKBest(select.mutual_info_classif, k=2),
        select.SelectPercentile(select.chi2, percentile=70),
        select.SelectFromModel(Tree()),
        make_union(decomposition.TruncatedSVD(1), preprocessing.Normalizer()),
    ]


def column_transformers():
    columns = compose.make_column_transformer
    selector = compose.make_column_selector
    scaler = preprocessing.StandardScaler
    encoder = preprocessing.OneHotEncoder
    return [
        columns((scaler(), NUMBERS.columns), (encoder(), MIXED.select_dtypes("str").columns)),
        columns((scaler(), selector(dtype_include=np.number)), (encoder(), selector("ward"))),
        columns((scaler(), selector(dtype_exclude=[object, "str", "category"]))),
        columns((preprocessing.OrdinalEncoder(), ["ward", "note"]), remainder="passthrough"),
        columns((preprocessing.TargetEncoder(), ["ward"]), ("passthrough", slice(0, 2))),
        columns((encoder(categories=[MIXED["ward"].unique()]), ["ward"])),
        columns((text.TfidfVectorizer(stop_words="english"), "note")),
        columns(
            (text.CountVectorizer(ngram_range=(1, 2)), "note"),
            (scaler(), MIXED.dtypes == "float64"),
        ),
    ]


def fitted():
    """Each model, the rows it takes, and the method that scores them."""
    for model in classifiers() + [make_pipeline(step, Logistic()) for step in transformers()]:
        method = "predict_proba" if hasattr(model, "predict_proba") else "decision_function"
        yield model.fit(NUMBERS, LABEL), NUMBERS, method
    for step in column_transformers():
        yield make_pipeline(step, Logistic()).fit(MIXED, LABEL), MIXED, "predict_proba"
    for model in regressors():
        yield model.fit(NUMBERS, AMOUNT), NUMBERS, "predict"
    wards = MIXED[["a", "ward"]]
    boosted = Hist(max_iter=2, categorical_features=["ward"])
    yield boosted.fit(wards, AMOUNT), wards, "predict"
    for model in (mixture.GaussianMixture(2), neighbors.KernelDensity()):
        yield model.fit(NUMBERS), NUMBERS, "score_samples"
