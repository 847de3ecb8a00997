import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from scipy import stats

import jaxglm as jg
from tests.support import VARIANTS, over_variants, quiet, rich_table

BAD_MATH = r"$\nonsense{$"


@pytest.fixture(scope="module")
def data():
    table = rich_table(jg.Cumulative())
    labels = pd.Categorical.from_codes(table.y, [BAD_MATH, "_b", "c", "d"], ordered=True)
    return table.assign(y=labels, g=table.g.replace("b", BAD_MATH + "2"), **{"$x^$": table.x})


@pytest.fixture(scope="module")
def fit(data):
    return jg.fit("y ~ `$x^$` + z + g", data, "cumulative")


def lines(ax):
    return [line.get_xydata() for line in ax.lines]


def test_every_plot_renders_labels_as_text_on_the_given_axes(fit, data):
    for draw in [
        lambda ax: jg.plot.probabilities(fit, "$x^$", "g", ax=ax),
        lambda ax: jg.plot.probabilities(fit, "g", "z", levels=[BAD_MATH], ax=ax),
        lambda ax: jg.plot.forest(fit, exponentiate=True, limits=jg.confint(fit), ax=ax),
        lambda ax: jg.plot.latent(fit, {"g": None}, ax=ax),
        lambda ax: jg.plot.split_slopes(fit, ax=ax),
        lambda ax: jg.plot.bootstrap(jg.bootstrap(fit, 8, seed=0), "$x^$", ax=ax),
    ]:
        figure, ax = plt.subplots()
        assert draw(ax) is ax
        figure.canvas.draw()
    labels = [text.get_text() for text in jg.plot.probabilities(fit, "z").get_legend().get_texts()]
    assert labels == [BAD_MATH.replace("$", r"\$"), "_b", "c", "d"]


@over_variants({name: VARIANTS[name] for name in ("partial", "firth", "elastic-net", "poisson")})
def test_the_curves_are_the_predictions(family, options):
    data = rich_table(family)
    fit = jg.fit("y ~ x + z + g", data, family, **options)
    x, y = lines(jg.plot.probabilities(fit, "x", at={"g": "b"}))[-1].T
    want = fit.predict({"x": x, "z": data.z.mean(), "g": "b", "o": data.o.mean()})
    np.testing.assert_allclose([x[0], x[-1], *y], [data.x.min(), data.x.max(), *pd.DataFrame(want).iloc[:, -1]])


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_the_plot_names_what_it_holds_and_draws_real_values():
    data = rich_table(jg.Bernoulli()).assign(
        dose=lambda d: d.w**2 / 2, arm=lambda d: d.c % 2, year=lambda d: 1990 + d.c
    )
    fit = jg.fit("y ~ x + dose + arm + year + g", data, "bernoulli")
    ax = jg.plot.probabilities(fit, "x", "dose", at={"g": "b", "year": 2000})
    assert legend(ax) == ["dose = 0.5", "dose = 2", "dose = 4.5"]
    assert ax.get_title("left") == f"Held at arm = {data.arm.mean():.5g}, year = 2000, g = b"
    assert legend(jg.plot.probabilities(fit, "x", "arm")) == ["arm = 0", "arm = 1"]
    ax = jg.plot.probabilities(fit, "arm", "year")
    years = {int(label.split()[-1]) for label in legend(ax)}
    assert len(years & set(data.year)) == 3
    assert [len(line) for line in lines(ax)] == [2, 2, 2]


def test_separation_at_one_site_hides_nothing_else():
    data = rich_table(jg.Cumulative())
    with quiet():
        fit = jg.fit("y ~ x + g", data.assign(y=data.y * (data.g != "c")), "cumulative")
        bands = jg.plot.probabilities(fit, "x", at={"g": "b"}).collections
        assert [np.isfinite(band.get_paths()[0].vertices).all() for band in bands] == [True] * 4
        assert [line.get_marker() for line in jg.plot.split_slopes(fit, "g[T.c]").lines].count("<") == 4
        ax = jg.plot.split_slopes(jg.fit("y ~ g", data[(data.g != "c") | (data.y < 3)], "cumulative"))
    (arrow,) = (line for line in ax.lines if line.get_marker() in "<>")
    assert (arrow.get_marker(), *arrow.get_xdata(), *arrow.get_ydata().round()) == ("<", ax.get_xlim()[0], 1)


def test_the_latent_areas_are_the_probabilities():
    data = rich_table(jg.Cumulative())
    fit = jg.fit("y ~ x", data, jg.Cumulative("probit"), scale="~ z", thresholds="equidistant")
    outlines = [patch.get_paths()[0].vertices.T for patch in jg.plot.latent(fit, {"x": 1, "z": 3}).collections[:4]]
    areas = np.abs([np.trapezoid(y, x) for x, y in outlines])
    np.testing.assert_allclose(areas / areas.sum(), fit.predict({"x": [1], "z": [3]}).iloc[0], atol=4e-3)


def test_slopes_are_drawn_where_they_are(fit, data):
    np.testing.assert_allclose(lines(jg.plot.forest(fit, exponentiate=True))[1][:, 0], np.exp(fit.slopes))
    free = jg.fit("y ~ `$x^$` + z + g", data, "cumulative", nonparallel=True)
    np.testing.assert_allclose(lines(jg.plot.split_slopes(fit, "z"))[2][:, 0], free.coef["c|d: z"])
    with quiet():
        separated = jg.fit("I(z > 1) ~ I(z > 2) + x", data, "bernoulli")
    ax = jg.plot.forest(separated)
    assert lines(ax)[3].tolist() == [[ax.get_xlim()[1], 0]]


def test_quantile_plots():
    fit = jg.fit("ideology ~ party", jg.datasets.ideology(), "cumulative", weights="count")
    expected, observed = lines(jg.plot.residual_qq(fit))[1].T
    assert len(observed) == fit.nobs
    assert np.corrcoef(expected, observed)[0, 1] > 0.995
    p = stats.chi2.sf(2 * np.random.default_rng(0).chisquare(1, 50_000), 1)
    ax = jg.plot.scan_qq(pd.DataFrame({"neg_log10_p": np.r_[-np.log10(p), np.nan]}))
    assert lines(ax)[1][0, 1] == -np.log10(p.min())
    assert float(ax.texts[0].get_text().split()[-1]) == pytest.approx(2, abs=0.05)


def test_the_path_marks_its_best_alpha(data):
    path = jg.penalty_path(jg.fit("y ~ x + o", data, "cumulative", penalty=jg.ElasticNet(1)), [0.1, 0.01, 0.001])
    assert lines(jg.plot.penalty_path(path))[1][0, 0] == path.alpha_min


def test_mistakes_are_explained(fit):
    for draw, message in [
        (lambda: jg.plot.probabilities(fit, "zz"), "not a variable.*'z'"),
        (lambda: jg.plot.probabilities(fit, "z", "gg"), "not a variable.*'g'"),
        (lambda: jg.plot.probabilities(fit, "z", at={"g": None}), "several values"),
        (lambda: jg.plot.probabilities(fit, "z", levels=["e"]), "levels names"),
        (lambda: jg.plot.forest(fit, "zz"), "no coefficient 'zz'"),
        (lambda: jg.plot.latent(jg.relax(fit, "z")), "parallel slopes"),
    ]:
        with pytest.raises(jg.DataError, match=message):
            draw()


def test_many_tests_are_drawn_in_their_places_and_named_as_text():
    tests = pd.DataFrame(
        {"estimate": [0.1, -np.inf, 2, np.nan], "neg_log10_p": [0.3, 9, 20, np.nan], "place": [50, 10, 5, 7]},
        ["a", "b", "$\\c$", "d"],
    )
    ax = jg.plot.manhattan(tests, ["$1$", "$1$", "$\\X$", "$\\X$"], "place", threshold=1e-8)
    ax.figure.canvas.draw()
    (second, height), (first, _) = (label.xy for label in ax.texts)
    assert (first, height) == (0, 20)
    assert second > 40
    assert ax.lines[-1].get_ydata()[0] == 8
    ax = jg.plot.volcano(tests)
    ax.figure.canvas.draw()
    assert [label.get_text() for label in ax.texts] == ["\\$\\c\\$", "b"]
    assert [line.get_xydata().tolist() for line in ax.lines if line.get_marker() == "<"] == [[[-2.2, 9]]]
    with pytest.raises(jg.DataError, match="each of its 4 rows"):
        jg.plot.manhattan(tests, "absent")
