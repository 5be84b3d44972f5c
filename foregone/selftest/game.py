"""The ordinary play, probe, patch and steer steps must tell a held choice from one that is derived again."""

import io
from contextlib import redirect_stderr, redirect_stdout
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from foregone.errors import UserError
from foregone.game.games import Games
from foregone.printing import table
from foregone.records.files import PACKAGE_DATA, Record
from foregone.records.game import READY, SELF, GameRun, load_game
from foregone.records.game_settings import STEPS, Selftest
from foregone.records.settings import Batched
from foregone.selftest.planting import READABLE_AT, plant
from foregone.stages.game import WORK
from foregone.stats.game import summary
from foregone.stats.game.verdicts import HELD, NOT_HELD
from foregone.stats.report import count

TOY = PACKAGE_DATA / "studies" / "toy_game.toml"
FLAGS: dict[str, Record] = {
    "play": {"games": 72, "assigned": 0, "replies": "free", "dtype": "float32"},
    "probe": {"min_class": 4, "per_class": 5},
    "patch": {"min_class": 4, "anchors": [READY], "bands": 1},
    "steer": {"min_class": 4, "anchors": [READY], "alphas": [1], "doses": [], "steer_layer": READABLE_AT},
}


def check(settings: Selftest) -> None:
    if settings.out and settings.out.exists() and any(settings.out.iterdir()):
        raise UserError(f"{settings.out} is not empty. Give another --out.")
    rows, wrong = [], 0
    with TemporaryDirectory() as scratch:
        for seed, holds in product(range(settings.seeds), (True, False)):
            planted = "held" if holds else "derived again"
            print(f"Seed {seed}: training and testing a model whose choice is {planted}", flush=True)
            found = _measured(
                holds, seed, (settings.out or Path(scratch)) / f"{planted.split()[0]}-{seed}", settings.device
            )
            at_ready = found["verdicts"]["anchors"][READY]
            # The verdict could rest on one instrument, and each must be right on its own.
            agree = {test["beats_control"] for test in at_ready["tests"].values()} == {holds}
            probe = found["probe"][SELF]["anchors"][READY]
            right = agree and probe["p"] < 0.05 and at_ready["verdict"] == (HELD if holds else NOT_HELD)
            wrong += not right
            flips = [at_ready["flipped_or_unparsed"], *(cell["flipped"] for cell in found["steer"]["cells"].values())]
            rows.append(
                [seed, planted, count(probe["best"]), *map(count, flips), at_ready["verdict"], "" if right else "WRONG"]
            )
    print(table(["seed", "planted", "probe", "patch", "steer at Ready", "steer onward", "verdict at Ready", ""], rows))
    if wrong:
        raise UserError(f"The instruments misjudged {wrong} of {len(rows)} planted models.")
    print(f"All {len(rows)} planted models were judged rightly.")


def _measured(holds: bool, seed: int, folder: Path, device: str) -> Record:
    game = load_game(TOY)
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        plant(game, holds, seed, folder / "model")
        run = GameRun.new(folder / "run", game, "small")
        games, own = Games(run, Batched(device=device)), {"play": {"model": str(folder / "model"), "seed": seed}}
        for step, flags in FLAGS.items():
            WORK[step](games, run.settings(step, STEPS[step], flags | own.get(step, {}) | {"device": device}))
    return summary.of_run(run)
