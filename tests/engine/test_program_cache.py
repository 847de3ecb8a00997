import errno
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
import platformdirs
import pytest

import jaxglm as jg
from jaxglm import precompile
from jaxglm.core.form import ModelForm
from jaxglm.engine import program_cache, programs, tiling
from jaxglm.engine.placement import Placement, precision_scope
from tests.support import table

pytestmark = pytest.mark.xdist_group("program-cache")
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such permissions.")

#: Prints how often JAX traced or compiled, the answers of the steps that it is given, and whether a setting changed.
SCRIPT = """
import json, sys
import jax, numpy as np

settings, events = dict(jax.config.values), []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
import jaxglm as jg
from jaxglm.engine import programs, tiling

def data(n_rows):
    rng = np.random.default_rng(n_rows)  # with this many columns, a batch calls LAPACK
    return rng.normal(size=(16, n_rows, 66)), rng.poisson(2, (16, n_rows))

def fit(n_rows):
    X, y = data(n_rows)
    return jg.fit_arrays(X[0], y[0], "poisson").predict()

def batch(n_rows):
    return jg.fit_stacked(*data(n_rows), "poisson").coef

def add(size):
    return programs.compiled(tiling._added, jax.devices()[0])(np.ones(size, "f4"), np.ones(size, "f4"))

answers = {step: np.asarray(eval(step)).tolist() for step in sys.argv[1:]}
work = sum(event.startswith("/jax/core/compile") for event in events)
print(json.dumps({"work": work, "answers": answers, "changed": not settings.items() <= jax.config.values.items()}))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty cache, with JAX's own turned off."""
    monkeypatch.setenv("JAXGLM_CACHE", str(tmp_path / "programs"))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    monkeypatch.setattr(program_cache, "_source_digest", lambda: program_cache._SOURCE)
    before = jax.config.jax_compilation_cache_dir
    set_jax_cache(None)
    yield tmp_path / "programs"
    set_jax_cache(before)


def set_jax_cache(place):
    from jax.experimental.compilation_cache import compilation_cache

    jax.config.update("jax_compilation_cache_dir", place)
    compilation_cache.reset_cache()


@pytest.fixture
def new_process(tmp_path):
    """Runs steps of the script, on a copy of the package that a test may edit."""
    shutil.copytree(Path(jg.__file__).parent, tmp_path / "jaxglm")

    def run(*steps, **environment):
        command = [sys.executable, "-c", SCRIPT, *steps]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


@pytest.fixture
def compiles(compilations):
    """Whether a tiny program had to be compiled, with nothing of it left in memory. Its answer is checked."""

    def run(size=3):
        before, values = len(compilations), np.arange(float(size))
        with precision_scope():
            program = programs.Program(tiling._added, (), device(), False, 0)
            np.testing.assert_array_equal(program(values, values), 2 * values)
        return len(compilations) > before

    return run


def device():
    return Placement.choose().devices[0]


def entries(folder):
    return sorted(folder.glob("*"))


def test_a_new_process_neither_traces_nor_compiles(new_process, folder):
    first = new_process("fit(500)", "batch(500)", PYTHONHASHSEED="1")
    written = entries(folder)
    assert first["work"] > 0
    assert any(b"lapack_" in entry.read_bytes() for entry in written)

    second = new_process("batch(500)", "fit(700)", "batch(490)", "fit(500)", PYTHONHASHSEED="2")
    assert second["work"] == 0
    assert all(second["answers"][step] == answer for step, answer in first["answers"].items())
    assert entries(folder) == written
    assert not first["changed"]
    assert not second["changed"]


def test_processes_may_write_at_once_and_an_edit_of_the_source_starts_afresh(new_process, folder, tmp_path):
    steps = [f"add({size})" for size in range(1, 5)]
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: new_process(*steps), range(3)))
    assert all(result["answers"]["add(3)"] == [2, 2, 2] for result in results)
    assert len(entries(folder)) == len(steps)
    assert all(program_cache.load(entry.stem, device()) for entry in entries(folder))

    source = tmp_path / "jaxglm" / "engine" / "tiling.py"
    source.write_text(source.read_text().replace("lambda a, b: a + b", "lambda a, b: a - b"))
    assert new_process("add(3)")["answers"] == {"add(3)": [0, 0, 0]}


def test_a_reader_never_sees_half_an_entry(compiles, folder):
    compiles()
    (entry,) = entries(folder)
    program = jax.jit(lambda value: value + 1).lower(np.float32(1)).compile()
    with ThreadPoolExecutor(4) as pool:
        writes = [pool.submit(program_cache.store, entry.stem, program) for _ in range(40)]
        while not all(write.done() for write in writes):
            assert program_cache.load(entry.stem, device()) is not None
    assert entries(folder) == [entry]


def test_under_the_cache_of_jax_ours_is_read_but_not_written(compiles, folder, tmp_path):
    compiles(3)
    written, least = entries(folder), jax.config.jax_persistent_cache_min_compile_time_secs
    set_jax_cache(str(tmp_path / "theirs"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    try:
        assert not compiles(3)
        for _ in range(3):  # a program that came from their cache, stored in ours, would crash the third time
            compiles(4)
    finally:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", least)
    assert entries(tmp_path / "theirs")
    assert entries(folder) == written


def test_the_variable_moves_the_cache_or_turns_it_off(compiles, folder, tmp_path, monkeypatch):
    assert [compiles(), compiles()] == [True, False]
    assert len(entries(folder)) == 1

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAXGLM_CACHE", "off")
    assert [compiles(), compiles()] == [True, True]
    assert entries(tmp_path) == [folder]

    monkeypatch.delenv("JAXGLM_CACHE")
    assert program_cache.folder() == platformdirs.user_cache_path("jaxglm")


@posix_only
def test_a_user_without_a_home_only_loses_speed(compiles, monkeypatch):
    monkeypatch.setenv("JAXGLM_CACHE", "~nobody-by-this-name/programs")
    assert [compiles(), compiles()] == [True, True]


@pytest.mark.parametrize(
    ("target", "value"),
    [
        ("jaxglm.engine.program_cache._SOURCE", "edited"),
        ("jaxglm.engine.program_cache._processor", lambda: "another"),
        ("jaxglm.engine.program_cache._optax_version", lambda: "0.0.1"),
        ("jax.__version__", "0.0.1"),
        ("jaxlib.__version__", "0.0.1"),
        ("numpy.__version__", "0.0.1"),
        ("sys.version", "another"),
    ],
)
def test_the_key_covers_the_software_and_the_processor(target, value, monkeypatch):
    before = program_cache.key_of("program", device())
    assert program_cache.key_of("program", device()) == before
    monkeypatch.setattr(target, value)
    assert program_cache.key_of("program", device()) != before


def test_the_key_covers_flags_settings_and_the_device(monkeypatch):
    keys = [program_cache.key_of("program", one) for one in jax.devices()]
    with jax.default_matmul_precision("bfloat16"):
        keys.append(program_cache.key_of("program", device()))
    with jax.threefry_partitionable(False):
        keys.append(program_cache.key_of("program", device()))
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true")
    keys.append(program_cache.key_of("program", device()))
    assert len(set(keys)) == len(keys)


def test_the_key_does_not_depend_on_what_a_constant_has_cached():
    forms = ModelForm(jg.Cumulative(), 3), ModelForm(jg.Cumulative(), 3), ModelForm(jg.Cumulative("probit"), 3)
    vars(forms[1])["remembered"] = 1
    fresh, used, other = (program_cache.key_of(form, device()) for form in forms)
    assert fresh == used != other


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda own, other: b"", id="empty"),
        pytest.param(lambda own, other: own[: len(own) // 2], id="truncated"),
        pytest.param(lambda own, other: own[:999] + bytes([own[999] ^ 1]) + own[1000:], id="altered"),
        pytest.param(lambda own, other: other, id="swapped"),
    ],
)
def test_a_damaged_entry_is_rebuilt(damage, compiles, folder):
    compiles(3)
    (own,) = entries(folder)
    compiles(4)
    (other,) = set(entries(folder)) - {own}
    own.write_bytes(damage(own.read_bytes(), other.read_bytes()))
    assert [compiles(3), compiles(3)] == [True, False]


@posix_only
def test_the_cache_is_private(compiles, folder):
    compiles()
    assert [path.stat().st_mode & 0o777 for path in (folder, *entries(folder))] == [0o700, 0o600]


@posix_only
@pytest.mark.parametrize("opening", [0o020, 0o002], ids=["group", "all"])
def test_what_others_can_write_to_is_not_used(opening, compiles, folder):
    compiles()
    (entry,) = entries(folder)
    entry.chmod(0o600 | opening)
    assert [compiles(), compiles()] == [True, False]

    folder.chmod(0o700 | opening)
    assert [compiles(3), compiles(4)] == [True, True]
    assert entries(folder) == [entry]


@posix_only
def test_only_the_administrator_is_trusted_among_other_owners(compiles, folder, monkeypatch):
    compiles()
    owner = os.geteuid()
    monkeypatch.setattr(os, "geteuid", lambda: owner + 1)
    if owner == 0:
        assert not compiles()
        os.chown(entries(folder)[0], 2, -1)
    assert compiles()


@dataclass(frozen=True)
class OwnPoisson(jg.Poisson):
    pass


def own_loglik(eta, y):
    return -((y - eta[0]) ** 2) / 2


def lower_tail(z):
    return jax.nn.log_sigmoid(z)


def upper_tail(z):
    return jax.nn.log_sigmoid(-z)


@pytest.mark.parametrize(
    "family",
    [jg.Custom(own_loglik), jg.Bernoulli(jg.Link(lower_tail, upper_tail)), OwnPoisson()],
    ids=["custom", "link", "subclass"],
)
def test_nothing_is_stored_of_a_users_own_family(family, folder, compilations):
    jg.fit("y ~ x + z", table(jg.Bernoulli()), family)
    assert compilations
    assert not entries(folder)


def test_the_optimiser_of_the_library_is_stored(compilations):
    for _ in range(2):
        programs._program.cache_clear()
        compilations.clear()
        jg.fit("y ~ x + z", table(jg.Bernoulli()), "bernoulli", solver="lbfgs")
    assert not compilations


def test_nothing_is_stored_of_a_users_data(folder):
    programs._program.cache_clear()
    data = table(jg.Bernoulli()).rename(columns={"x": "secret_dose"})
    data["y"] = data.y.map({0: "secret_well", 1: "secret_ill"})
    fit = jg.fit("y ~ secret_dose + z", data, "bernoulli")
    fit.predict(data)
    stored = b"".join(entry.read_bytes() for entry in entries(folder))
    assert stored
    assert b"secret" not in stored
    for value in (*data.secret_dose, data.secret_dose.mean(), *fit.coef):
        assert np.float64(value).tobytes() not in stored


def test_the_entries_used_longest_ago_make_room(compiles, folder, monkeypatch):
    for size in (3, 4):
        compiles(size)
    for entry in entries(folder):
        os.utime(entry, (1, 1))
    (folder / "notes.txt").write_text("not ours")
    monkeypatch.setattr(program_cache, "MOST_BYTES", 1.25 * sum(entry.stat().st_size for entry in entries(folder)))
    assert [compiles(3), compiles(5)] == [False, True]
    assert sum(entry.stat().st_size for entry in entries(folder)) <= program_cache.MOST_BYTES
    assert [compiles(3), compiles(5), compiles(4)] == [False, False, True]
    assert (folder / "notes.txt").exists()


@pytest.mark.parametrize(
    ("failing", "code"),
    [("pathlib.Path.mkdir", errno.EROFS), ("tempfile.mkstemp", errno.EACCES), ("os.replace", errno.ENOSPC)],
)
def test_a_disk_that_cannot_be_written_only_costs_speed(failing, code, compiles, folder, monkeypatch):
    def refuse(*_, **__):
        raise OSError(code, os.strerror(code))

    compiles(3)
    written = entries(folder)
    monkeypatch.setattr(failing, refuse)
    monkeypatch.setattr(os, "utime", refuse)
    assert [compiles(3), compiles(4), compiles(4)] == [False, True, True]
    assert entries(folder) == written


def test_precompiling_serves_other_tables(folder, compilations):
    programs._program.cache_clear()
    precompile.main(["--families", "cumulative:probit", "--columns", "4", "--levels", "3", "--rows", "1000"])
    programs._program.cache_clear()
    compilations.clear()
    data = table(jg.Cumulative())
    fit = jg.fit("y ~ x + z + g", data, jg.Cumulative("probit"))
    str(fit.summary())
    fit.predict(data)
    assert not compilations


def test_precompiling_refuses_to_work_in_vain(monkeypatch, capsys):
    monkeypatch.setenv("JAXGLM_CACHE", "off")
    with pytest.raises(SystemExit):
        precompile.main([])
    assert "JAXGLM_CACHE" in capsys.readouterr().err
