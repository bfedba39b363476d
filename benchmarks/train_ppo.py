"""Train the `ppo` opponent: a small v1 network, by sb3-contrib's MaskablePPO, with no search.

Needs the `ppo` extra. One seed gives one model on a given processor and set of library versions.
"""

import argparse
import copy
import json
import time
from collections import deque
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.vec_env import VecEnv

from mancala.client.forward import forward, network_of
from mancala.client.scores import find_suite, score
from mancala.client.weights import KalahWeights
from mancala.engine import rules
from mancala.engine.engine import utilities
from mancala.engine.features import features
from mancala.engine.rules import Positions
from mancala.engine.variant import Variant
from selfplay_common.arrays import Floats, Weights

KALAH = Variant()
SUITES = "solved", "openings"
HIDDEN = [128, 128]
GAMES, ROLLOUT = 1024, 16
"""Concurrent games, and the learner's moves in each between updates."""
LONGEST_OPENING = 8
"""A game opens with up to this many random moves, or self-play would narrow to a few lines."""
MARGIN_WEIGHT = 0.5
SMALL_ENDGAME = 12
"""Positions with no more stones in play than this are too few to hold any out."""

RANDOM, GREEDY, OLDER, LATEST = range(4)
OPPONENT_SHARES = [0.05, 0.05, 0.2, 0.7]
STORE_GAINS = slice(16, 32, 3)

Actions = NDArray[np.int64]


def random_actions(positions: Positions, rng: np.random.Generator) -> Actions:
    legal = rules.legal(positions)
    return np.where(legal, rng.random(legal.shape), -1).argmax(axis=1)


def random_positions(games: int, rng: np.random.Generator) -> Positions:
    """Every unfinished position of `games` random games."""
    positions, seen = KALAH.start(games), []
    while len(positions):
        seen.append(positions)
        positions = rules.play(positions, random_actions(positions, rng), KALAH)
        positions = positions[~rules.finished(positions)]
    return np.concatenate(seen)


class HeldOut:
    """Recognises the pits of the suites' rows, whatever the stores hold."""

    # The keys wrap round, and a collision only holds out one more position.
    _PLACES = np.uint64(KALAH.total + 1) ** np.arange(2 * KALAH.pits, dtype=np.uint64)

    def __init__(self) -> None:
        rows = np.concatenate([find_suite(name, KALAH).states for name in SUITES])
        self._keys = np.unique(self._key(rows[rules.stones_left(rows) > SMALL_ENDGAME]))

    def _key(self, positions: Positions) -> NDArray[np.uint64]:
        return np.delete(positions[:, :-2], KALAH.pits, axis=1) @ self._PLACES

    def __call__(self, positions: Positions) -> NDArray[np.bool_]:
        keys = self._key(positions)
        return self._keys.take(np.searchsorted(self._keys, keys), mode="clip") == keys


class KalahEnv(VecEnv):
    """A batch of games, each seen from the learner's seat.

    A step is one move of the learner and whatever follows until it has another to make, so an
    extra turn is simply its next step. The only reward comes at the end, from -1 to 1.
    """

    render_mode = None

    def __init__(self, games: int, rng: np.random.Generator) -> None:
        self._rng = rng
        sample = features(random_positions(1000, rng), KALAH)
        self.mean, self.scale = sample.mean(axis=0), np.maximum(sample.std(axis=0), 0.02)
        self._held_out = HeldOut()
        self._history: deque[torch.nn.Module] = deque(maxlen=50)
        self._frozen: dict[int, torch.nn.Module] = {}
        self._positions = KALAH.start(games)
        self._seats, self._opponents, self._opening = np.zeros((3, games), np.int64)
        inputs = spaces.Box(-np.inf, np.inf, self.mean.shape, np.float32)
        super().__init__(games, inputs, spaces.Discrete(KALAH.pits))

    def freeze(self, policy: MaskableActorCriticPolicy) -> None:
        """Make a copy of `policy` the latest opponent, and draw another older one."""
        actor = torch.nn.Sequential(policy.mlp_extractor.policy_net, policy.action_net)
        self._history.append(copy.deepcopy(actor).requires_grad_(False))
        older = self._history[self._rng.integers(len(self._history))]
        self._frozen = {OLDER: older, LATEST: self._history[-1]}

    def observe(self, positions: Positions) -> Floats:
        return (features(positions, KALAH) - self.mean) / self.scale

    def action_masks(self) -> NDArray[np.bool_]:
        return rules.legal(self._positions)

    def reset(self) -> Floats:
        self._restart(np.arange(self.num_envs))
        self._play_for_others()
        return self.observe(self._positions)

    def step_async(self, actions: Actions) -> None:
        self._positions = rules.play(self._positions, actions, KALAH)

    def step_wait(self) -> tuple[Floats, Floats, NDArray[np.bool_], list[dict[str, Any]]]:
        rewards, dones = self._play_for_others()
        return self.observe(self._positions), rewards, dones, [{}] * self.num_envs

    def _restart(self, rows: NDArray[np.intp]) -> None:
        self._positions[rows] = KALAH.start()
        self._seats[rows] = self._rng.integers(2, size=len(rows))
        self._opponents[rows] = self._rng.choice(len(OPPONENT_SHARES), len(rows), p=OPPONENT_SHARES)
        self._opening[rows] = self._rng.integers(LONGEST_OPENING + 1, size=len(rows))

    def _play_for_others(self) -> tuple[Floats, NDArray[np.bool_]]:
        """Play on until the learner is to move in every game. Return its rewards and endings."""
        rewards, dones = np.zeros(self.num_envs, np.float32), np.zeros(self.num_envs, np.bool_)
        rows = np.arange(self.num_envs)
        while len(rows):
            over = rows[rules.finished(self._positions[rows])]
            if len(over):
                # A game that ended before the learner's first move earns it nothing.
                ended = over[~dones[over]]
                margins = rules.margins(self._positions[ended])
                margins[self._positions[ended, -1] != self._seats[ended]] *= -1
                # The margin still tells moves apart once the result is no longer in doubt.
                rewards[ended] = utilities(KALAH, MARGIN_WEIGHT)[KALAH.total + margins]
                dones[ended] = True
                self._restart(over)
            positions = self._positions[rows]
            own_turn, opening = positions[:, -1] == self._seats[rows], self._opening[rows] > 0
            # The learner's frozen copy takes its turn at a suite's position, so it never sees one.
            players = np.where(opening, RANDOM, np.where(own_turn, LATEST, self._opponents[rows]))
            others = opening | ~own_turn | self._held_out(positions)
            rows, positions = rows[others], positions[others]
            self._positions[rows] = rules.play(
                positions, self._choose(positions, players[others]), KALAH
            )
            self._opening[rows] -= 1
        return rewards, dones

    def _choose(self, positions: Positions, players: NDArray[np.int64]) -> Actions:
        # The largest logit plus Gumbel noise is a draw from the softmax.
        scores = self._rng.gumbel(size=(len(positions), KALAH.pits))
        if (greedy := players == GREEDY).any():
            scores[greedy] += 1e4 * features(positions[greedy], KALAH)[:, STORE_GAINS]
        for player, actor in self._frozen.items():
            if (rows := players == player).any():
                scores[rows] += actor(torch.from_numpy(self.observe(positions[rows]))).numpy()
        return np.where(rules.legal(positions), scores, -np.inf).argmax(axis=1)

    def env_method(self, method_name: str, *args: Any, **kwargs: Any) -> Any:
        return getattr(self, method_name)()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self, attr_name)] * self.num_envs

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self, attr_name, value)

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs

    def close(self) -> None:
        pass


class SelfPlayPPO(MaskablePPO):
    """MaskablePPO that hands the environment a frozen copy of its policy after every update."""

    def train(self) -> None:
        super().train()
        self.env.freeze(self.policy)


def train(steps: int, seed: int) -> tuple[MaskableActorCriticPolicy, KalahEnv]:
    """The policy after `steps` moves of the learner, and the environment that scales its inputs."""
    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    env = KalahEnv(GAMES, np.random.default_rng(seed))
    ppo = SelfPlayPPO(
        "MlpPolicy",
        env,
        learning_rate=lambda remaining: 2e-3 * max(remaining, 0.0),
        n_steps=ROLLOUT,
        batch_size=1024,
        n_epochs=2,
        gamma=1.0,
        gae_lambda=0.8,
        ent_coef=0.02,
        policy_kwargs={
            "net_arch": HIDDEN,
            "activation_fn": torch.nn.ReLU,
            "optimizer_kwargs": {"eps": 1e-5, "fused": True},
        },
        seed=seed,
        device="cpu",
    )
    env.freeze(ppo.policy)
    ppo.learn(steps, log_interval=None)
    return ppo.policy, env


def v1_arrays(policy: MaskableActorCriticPolicy, env: KalahEnv) -> Weights:
    """The client's v1 arrays, which take the features unscaled."""
    arrays = {"n_layers": np.array([len(HIDDEN)]), "vf_n_layers": np.array([len(HIDDEN)])}
    layers = {"action_{}": policy.action_net, "value_{}": policy.value_net}
    bodies = {"fe": policy.mlp_extractor.policy_net, "vf": policy.mlp_extractor.value_net}
    for name, body in bodies.items():
        layers |= {f"{name}_{{}}{index}": layer for index, layer in enumerate(body[::2])}
    for name, layer in layers.items():
        arrays[name.format("w")] = layer.weight.detach().double().numpy().T
        arrays[name.format("b")] = layer.bias.detach().double().numpy()
    for name in bodies:
        arrays[f"{name}_w0"] /= env.scale[:, None]
        arrays[f"{name}_b0"] -= env.mean @ arrays[f"{name}_w0"]
    return {name: np.ascontiguousarray(array, np.float32) for name, array in arrays.items()}


def check_export(model: KalahWeights, policy: MaskableActorCriticPolicy, env: KalahEnv) -> None:
    positions = random_positions(100, np.random.default_rng(0))
    logits, values = forward(model, features(positions, KALAH))
    with torch.no_grad():
        actor, critic = policy.mlp_extractor(torch.from_numpy(env.observe(positions)))
        np.testing.assert_allclose(logits, policy.action_net(actor), atol=1e-3)
        np.testing.assert_allclose(values, policy.value_net(critic)[:, 0], atol=1e-4)


def against_random(model: KalahWeights, seat: int, games: int = 5000) -> dict[str, int]:
    """The results of playing the top legal logit from `seat`."""
    positions, rng = KALAH.start(games), np.random.default_rng(seat)
    while (live := ~rules.finished(positions)).any():
        now = positions[live]
        logits = np.where(rules.legal(now), forward(model, features(now, KALAH))[0], -np.inf)
        actions = np.where(now[:, -1] == seat, logits.argmax(axis=1), random_actions(now, rng))
        positions[live] = rules.play(now, actions, KALAH)
    signs = np.sign(rules.margins(positions)) * np.where(positions[:, -1] == seat, 1, -1)
    counts = np.bincount(signs + 1, minlength=3).tolist()
    return dict(zip(("lost", "drawn", "won"), counts, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=6_000_000, help="moves of the learner")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("mancala/models/ppo.bin"))
    args = parser.parse_args()
    if not args.out.parent.is_dir():
        parser.error(f"no such folder: {args.out.parent}")
    start = time.process_time()
    policy, env = train(args.steps, args.seed)
    report: dict[str, object] = {"cpu_seconds": round(time.process_time() - start)}
    command = f"python benchmarks/train_ppo.py --steps {args.steps} --seed {args.seed}"
    model = KalahWeights(v1_arrays(policy, env), {"activation": "relu", "command": command})
    model.on_scale(MARGIN_WEIGHT).save(args.out)
    model = KalahWeights.load(args.out)
    check_export(model, policy, env)
    for name in SUITES:
        suite = find_suite(name, KALAH)
        suite = suite[rules.stones_left(suite.states) > SMALL_ENDGAME]
        scores = score(network_of(model), suite, KALAH, simulations=0)
        report[name] = asdict(scores)
    report["against_random"] = [against_random(model, seat) for seat in (0, 1)]
    print(json.dumps(report))


if __name__ == "__main__":
    main()
