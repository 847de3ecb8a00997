"""A file with any one value changed is refused, or else differs only where nothing else in it could tell."""

import json
import re

import pytest

import jaxglm as jg
from tests.io.support import FILES, resealed
from tests.support import quiet, rich_table

#: Values that a file states once, so that only its checksum can vouch for them.
STATED_ONCE = re.compile(
    r"""
    design/formula | options/scale | .*/name | .*/levels/\d+ | .*/inputs/\d+ | keys/.* | path/.*  # labels
    | .*totals/n_\w+ | .*/n_crossing | .*/pearson | .*/dispersion | nobs/.* | .*has_sampling
    | .*figures/(cov|unseen)(/.*)? | results/\w+/\$array/2/\d+ | family/reverse
    | .*/learnt/.*/(center|scale|knots/\d+) | design/offset(/.*)? | singles/\$pairs/\d+/1
    """,
    re.VERBOSE,
)


def edits(value):
    """Each place in a JSON value, with a copy in which it is changed, of another type, or left out."""
    if not isinstance(value, dict | list):
        changed = not value if isinstance(value, bool) else value + "x" if isinstance(value, str) else (value or 0) + 1
        yield from (((), other) for other in (changed, [] if value is None else None))
        return
    yield (), None
    for key in value if isinstance(value, dict) else range(len(value)):
        without = value.copy()
        del without[key]
        yield (key,), without
        for place, part in edits(value[key]):
            copy = value.copy()
            copy[key] = part
            yield (key, *place), copy


def behaviour(result, data):
    with quiet():
        try:
            predicted = result.predict(data).to_numpy().round(9).tobytes()
        except jg.DataError as error:  # as when a level has another label
            predicted = str(error)
        described = result.summary() if isinstance(result, jg.Fit) else [repr(result), *result.status, *result.nobs]
        return described, result.tidy().to_csv(float_format="%.9g"), predicted


def unnoticed_edits(content, data, path):
    """The places where an edit with a matching checksum is accepted, and changes what the model says."""
    path.write_text(resealed(content))
    want, places = behaviour(jg.load(path), data), set()
    for place, edited in edits(content):
        path.write_text(resealed(edited) if edited else "null")
        try:
            with quiet():
                loaded = jg.load(path)
        except jg.DataError:
            continue
        if behaviour(loaded, data) != want:
            places.add("/".join(map(str, place)))
    return sorted(place for place in places if not STATED_ONCE.fullmatch(place))


@pytest.mark.parametrize("name", ["fit", "fits"])
def test_every_edit_of_a_version_1_file(name, tmp_path):
    content = json.loads((FILES / f"{name}-version-1.json").read_text())
    assert unnoticed_edits(content, jg.datasets.mental(), tmp_path / "edited.json") == []


@pytest.fixture(params=["separated", "clustered", "batch"])
def fresh(request, tmp_path):
    data = rich_table(jg.Bernoulli()).assign(y=lambda d: d.y * (d.g != "c"))
    with quiet():
        {
            "separated": lambda: jg.fit("y ~ scale(x) + g", data, "bernoulli"),
            "clustered": lambda: jg.fit("z ~ x", data, "gaussian", cluster="c", offset="o"),
            "batch": lambda: jg.fit_groups("y ~ I(g == 'c')", data[data.w < 3], "bernoulli", by="w"),
        }[request.param]().save(tmp_path / "fresh.json")
    return json.loads((tmp_path / "fresh.json").read_text()), data[data.w < 3][:20]


def test_the_checksum_catches_every_edit(fresh, tmp_path):
    for _, edited in edits(fresh[0]):
        (tmp_path / "edited.json").write_text(json.dumps(edited))
        with pytest.raises(jg.DataError):
            jg.load(tmp_path / "edited.json")


def test_every_edit_that_comes_with_a_new_checksum(fresh, tmp_path):
    assert unnoticed_edits(*fresh, tmp_path / "edited.json") == []


def test_indenting_a_file_does_no_harm(fresh, tmp_path):
    content, data = fresh
    (tmp_path / "indented.json").write_text(json.dumps(content, indent=2), newline="\r\n")
    assert behaviour(jg.load(tmp_path / "indented.json"), data) == behaviour(jg.load(tmp_path / "fresh.json"), data)


@pytest.mark.parametrize(("cell", "fault"), [(1, "not symmetric"), (0, "negative variance")])
def test_a_covariance_must_be_one(cell, fault, tmp_path):
    content = json.loads((FILES / "fit-version-1.json").read_text())
    content["figures"]["cov"]["$array"][2][cell] *= -1
    (tmp_path / "edited.json").write_text(json.dumps(content))
    with pytest.raises(jg.DataError, match=fault):
        jg.load(tmp_path / "edited.json")
