import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cluster.run.config import Config, checked, load_config, presets
from selfplay_common.errors import InputError

KEYS = sorted(Config().flat())


@pytest.mark.parametrize("name", presets())
def test_a_preset_survives_being_stored(name):
    config = load_config(name)
    assert checked(config.model_dump(mode="json")) == config


def test_a_file_need_only_say_how_it_differs_from_the_default_preset():
    plain, preset = Config().flat(), load_config("default").flat()
    assert {key for key in KEYS if plain[key] != preset[key]} == {
        "buffer.least_samples_per_record",
        "selfplay.focus",
        "selfplay.kept_share",
        "selfplay.opponents",
        "gate.battery",
    }


def test_classic_is_the_recipe_that_users_come_from():
    config = load_config("classic")
    search = config.kalah.search
    assert (config.network.width, config.network.blocks, config.learner.batch) == (768, 4, 256)
    assert (search.noise_weight, search.noise_alpha, search.tactical_priors) == (0.4, 0.5, True)
    assert search.endgame_boost == {12: 2, 6: 4} and 0 < config.kalah.labels.outcome_weight < 1
    assert "ppo" in config.selfplay.fixed_opponents and "ppo" in config.gate.battery


def test_every_key_is_documented():
    page = (Path(__file__).parents[3] / "docs" / "reference" / "configuration.md").read_text()
    assert sorted(re.findall(r"^\| `([a-z_.]+)` \| `", page, re.MULTILINE)) == KEYS


def test_overrides_take_numbers_words_lists_and_tables():
    overrides = [
        "seed = 3",
        "learner.device=cpu",
        "gate.battery=['greedy']",
        "selfplay.opponents.minimax:3=2",
    ]
    config = load_config("smoke", overrides)
    assert (config.seed, config.learner.device, config.gate.battery) == (3, "cpu", ["greedy"])
    assert config.selfplay.opponents == load_config("smoke").selfplay.opponents | {"minimax:3": 2}


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "mine.toml").write_bytes("\ufeff\r\n[network]\r\nwidth = 48\r\n".encode())
    assert load_config(str(tmp_path / "mine.toml")) == checked({"network": {"width": 48}})


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("simulations=8", "did you mean kalah.search.simulations?"),
        ("netwrk.width=8", "'netwrk.width'; did you mean network.width?"),
        ("network.width=0", "network.width is 0: it should be greater than or equal to 8"),
        ("network.width=true", "network.width is True"),
        ("learner.learning_rate=nan", "learner.learning_rate"),
        ("kalah.search.endgame_boost={12=0}", "endgame_boost"),
        ("selfplay.opponents={self=0}", "at least one share"),
        ("minutes.x=1", "minutes is a value"),
        ("seed", "KEY=VALUE"),
    ],
)
def test_a_bad_override_is_named(override, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        load_config("smoke", [override])


@given(
    st.sampled_from([*KEYS, "kalah", "x.y"]),
    st.text(max_size=12) | st.floats().map(str) | st.integers().map(str),
)
def test_any_override_is_taken_or_refused_in_one_line(key, text):
    try:
        assert isinstance(load_config("smoke", [f"{key}={text}"]), Config)
    except InputError as error:
        assert "\n" not in str(error) and key.split(".")[0] in str(error)


def test_a_stored_run_that_names_int7_takes_int8():
    assert checked({"cluster": {"precision": "int7"}}).cluster.precision == "int8"
