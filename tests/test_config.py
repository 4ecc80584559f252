import pytest

from flowsift.config import CONFIGS, Config, load_config
from flowsift.errors import InputError, LimitError
from flowsift.models.kinds import check_model_settings
from flowsift.research.methods import study_candidates
from flowsift.search.space import Space


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("ensemble.sb_wieght=1", "Did you mean 'ensemble.sb_weight'"),
        ("ensembel.epochs=1", "Did you mean 'ensemble.epochs'"),
        ("particles=3", "Did you mean 'elm.swarm.particles'"),
        ("seed.deep=3", "unknown setting 'seed.deep'"),
        ("split.test=2", "split.test: Input should be less than 1"),
        ("seed", "key=value"),
        ("ensemble.experts=[tres]", "Did you mean 'trees'"),
        ("ensemble.experts=[sam+trees]", "cannot be blended"),
        ("ensemble.options.trees.round=3", "Did you mean 'rounds'"),
    ],
)
def test_a_bad_setting_is_refused_with_a_hint(setting, message):
    with pytest.raises(InputError, match=message):
        check_model_settings(load_config(None, [setting]))


def test_later_sources_win(tmp_path):
    (tmp_path / "c.yaml").write_text(
        "\ufeffseed: 1\nelm:\n  ridge: 1e-2\n  swarm: {c1: 3}\nsplit.test: 0.5\n"
    )
    config = load_config(tmp_path / "c.yaml", ["elm.swarm.c1=4"], seed=9)
    assert (
        config.seed,
        config.elm.ridge,
        config.elm.swarm.c1,
        config.split.test,
        config.elm.swarm.c2,
    ) == (9, 0.01, 4, 0.5, Config().elm.swarm.c2)


def test_every_bundled_file_loads():
    assert load_config("default") == Config()
    for preset in CONFIGS.glob("*.yaml"):
        check_model_settings(load_config(preset.stem))
    for space in CONFIGS.glob("spaces/*.yaml"):
        assert Space.load(
            space.stem, load_config(method="elm" if space.stem == "elm" else "ensemble")
        ).distributions()
    for study in CONFIGS.glob("studies/*.yaml"):
        assert len(study_candidates(study.stem, Config(), ())) > 2


ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)
)
MERGES = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n},' * 9}]}}\n" for n in range(12)
)


@pytest.mark.parametrize(
    "content", [None, ALIASES, MERGES, "a: &a {b: *a}", "a: " + "[" * 600], ids=range(5)
)
def test_settings_files_past_the_limits_are_refused(tmp_path, content):
    with open(file := tmp_path / "c.yaml", "w") as stream:
        stream.write(content) if content else stream.truncate(1 << 36)
    for read in (
        load_config,
        lambda name: Space.load(name, Config()),
        lambda name: study_candidates(name, Config(), ()),
    ):
        with pytest.raises(LimitError, match=r"c\.yaml: settings are limited to 256 KiB"):
            read(str(file))


def test_a_few_aliases_are_allowed(tmp_path):
    (tmp_path / "c.yaml").write_text("data: {include: &both [a, b], exclude: *both}")
    assert load_config(tmp_path / "c.yaml").data.exclude == ["a", "b"]


def test_a_grid_too_large_to_list_is_refused(tmp_path):
    names = ("c1", "c2", "particles", "iterations", "constriction")
    lines = [f"  elm.swarm.{name}: {{choices: {list(range(1, 12))}}}" for name in names]
    (tmp_path / "s.yaml").write_text("\n".join(["sampler: grid", "parameters:", *lines]))
    with pytest.raises(LimitError, match="a grid is limited"):
        Space.load(str(tmp_path / "s.yaml"), load_config(method="elm"))
