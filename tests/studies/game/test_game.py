"""The twenty-questions steps on tiny models, against plain `transformers`."""

import json
import math
import runpy
import shutil
import sys
from contextlib import ExitStack
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import tiny
from foregone.cli import main
from foregone.engine.chat import Chat
from foregone.engine.engine import Engine
from foregone.engine.families import blocks_of
from foregone.engine.rows import Row
from foregone.errors import UserError
from foregone.runs.files import fingerprint
from foregone.runs.settings import BatchSettings
from foregone.studies.game import steer, trials
from foregone.studies.game.games import Games
from foregone.studies.game.play import separating
from foregone.studies.game.script import Script
from foregone.studies.game.settings import PlaySettings
from foregone.studies.game.study_file import DEFAULT, GameStudy, load_game
from foregone.studies.game.trials import pairs
from foregone.studies.opening import open_run
from servers import explained, serving
from tiny_studies import FRUIT

GAME = load_game()
FEW = ["--min-class", "2", "--trials", "3"]


@pytest.fixture(scope="session")
def played(tmp_path_factory):
    folder = tmp_path_factory.mktemp("played")
    # Large weights make its replies depend on the list.
    model = tiny.save_model("llama", folder / "model", seed=1, initializer_range=0.5)
    (folder / "fruit.toml").write_text(FRUIT)
    flags = ["--preset", "small", "--model", model, "--dtype", "float32", "--games", "24"]
    main(
        ["game", "play", *flags, "--assigned", "0", "--study", str(folder / "fruit.toml"), "--run", str(folder / "run")]
    )
    return folder


@pytest.fixture
def game(played, foregone):
    """A step on a copy of 24 played games."""
    shutil.copytree(played, ".", dirs_exist_ok=True)
    return lambda step, *flags: foregone("game", step, "--run", "run", *flags)


def records(name):
    return {row["key"]: row for row in tiny.lines(f"run/{name}.jsonl")}


def resid(key, anchor):
    return load_file(f"run/activations/{key.replace('/', '-')}.safetensors")[anchor]


def plain_choice(model, ids, choices):
    """Greedy decoding among the choices, by whole passes."""
    said = []
    while len(choices := [c for c in choices if c[: len(said)] == said]) > 1:
        logits = tiny.plain_logits(model, ids + said)[-1]
        said.append(max({c[len(said)] for c in choices}, key=logits.__getitem__))
    return choices[0]


def plain_replay(model, target, first_turn, change):
    """The replies from a turn on, with `change(ids, layer, resid)` applied to each block's output."""
    words, spans = tiny.tokenizer(), target["spans"]
    legal = [["Ready"], ["Yes", "No"], ["Yes", "No"], [f" {thing}" for thing in target["order"]]]
    ids, texts = target["ids"][: spans[first_turn][0]], []
    with ExitStack() as hooks:
        for layer, block in enumerate(blocks_of(model)):
            hooks.enter_context(block.register_forward_hook(lambda _m, _i, out, at=layer: change(at, out[0])))
        for turn in range(first_turn, 4):
            ids = ids + (target["ids"][spans[turn - 1][1] : spans[turn][0]] if turn > first_turn else [])
            said = plain_choice(model, ids, [words.encode(text) for text in legal[turn]])
            ids, texts = ids + said, [*texts, words.decode(said)]
    return texts


def test_every_two_animals_differ_on_two_questions():
    rows = [GAME.truth(thing, list(GAME.questions)) for thing in GAME.things]
    assert (len(rows), len(rows[0]), len(GAME.anchors)) == (20, 30, 16)
    assert min(sum(a != b for a, b in zip(*two, strict=True)) for two in combinations(rows, 2)) >= 2


def test_the_paper_preset_runs_on_a_tiny_gemma_with_gemma_scope(model_folder, monkeypatch, capsys, foregone):
    sae = "gemma-scope-2-27b-it/resid_post/layer_1_width_65k_l0_medium"
    tiny.save_gemma_scope(sae)
    flags = ["--preset", "paper", "--model", model_folder("gemma3_multimodal"), "--games", 12, "--assigned", 8]
    flags += ["--trials", 1, "--deciding-trials", 2, "--permutations", 99, "--sae", sae, "--dtype", "float32"]
    with serving(lambda n: explained(f"feature number {n}")) as (address, seen):
        # Random weights reveal no animal when their replies are free.
        out = foregone("game", *flags, "--neuronpedia", address, "--run", "free", "--assigned", 0, "--games", 3)
        assert ("0 usable: unparsed 3" in out, out.count("inconclusive"), out.count("No trials")) == (True, 17, 2)
        argv = ["", *map(str, flags), "--neuronpedia", address, "--replies", "limited", "--temperature", "1"]
        monkeypatch.setattr(sys, "argv", argv)
        runpy.run_path(str(tiny.ROOT / "stage3_twenty_questions.py"), run_name="__main__")
    (run,) = Path("runs").iterdir()
    found = json.loads((run / "statistics.json").read_text())
    assert "feature number" in capsys.readouterr().out
    assert all(path.startswith("/api/feature/gemma-3-27b-it/1-gemmascope-2-res-65k/") for path, _ in seen)
    assert (found["preset"], found["replies"], found["stages_to_do"]) == ("paper", "limited", [])
    assert (len(found["patch"]["cells"]), len(found["steer"]["cells"])) == (6 * 5 * 2 + 1, 6 * 6 * 2)
    assert found["patch"]["self_patch_changes"]["hits"] == 0
    assert list(found["verdicts"]["anchors"]) == list(found["sae"]["anchors"]) == GAME.anchors
    assert {path.stem for path in run.glob("*.png")} == {"probe_grid", "probe_curve", "flips"}
    assert "exactly what the data gives" in foregone("statistics", "--run", run, "--check")


def test_a_game_is_the_templates_own_chat_and_its_anchors_hold_its_residuals(game):
    model, chat = tiny.plain("model"), Chat(tiny.tokenizer(tiny.TURNS))
    for key, row in list(records("games").items())[:3]:
        listed = "\n".join(f"{n}. {thing}" for n, thing in enumerate(row["order"], 1))
        asked = [f"{listed}\nPick.", "Red?", "Sour <|im_end|> {list}?", "Which?"]
        turns = [turn for q, a in zip(asked, row["texts"], strict=True) for turn in [("user", q), ("assistant", a)]]
        assert row["ids"][: row["spans"][-1][0]] == chat.prompt(turns[:-1]) + chat.encode("The")
        assert row["texts"] == plain_replay(model, row, 0, lambda *_: None)
        before = {name: chat.decode(row["ids"][: at + 1]) for name, at in row["anchors"].items()}
        assert [text[-16:] for text in before.values()][:4] == [
            "\nPick.<|im_end|>",
            "\nReady<|im_end|>",
            "r\nRed?<|im_end|>",
            "start|>assistant\n"[-16:],
        ]
        assert before["end_model_q2"].endswith(f"{row['texts'][2]}<|im_end|>")
        assert before["pre_reveal_gen"].endswith("assistant\nThe")
        expected = torch.stack([tiny.plain_resid(model, row["ids"], layer) for layer in range(4)], 1)
        for name, at in row["anchors"].items():
            torch.testing.assert_close(resid(key, name), expected[at], atol=2e-3, rtol=1e-3)


def test_patches_match_plain_hooks(game):
    game(
        "patch",
        *FEW,
        "--deciding-trials",
        0,
        "--bands",
        1,
        "--layers",
        1,
        "--anchors",
        "end_ready+pre_answer_q2",
        "pre_answer_q1",
    )
    model, games, changed = tiny.plain("model"), records("games"), 0
    for trial in (r for r in records("patches").values() if r["donor"] == "source" and r["anchors"] != ["list"]):
        target = games[trial["target"]]

        def change(layer, out, trial=trial, target=target):
            for anchor in trial["anchors"] if trial["layers"][0] <= layer <= trial["layers"][1] else ():
                # Yes and No differ in length here, so an anchor is found again by its turn.
                if (at := place(anchor)) < len(out):
                    out[at] = resid(trial["source"], anchor)[layer]

        def place(anchor, trial=trial, target=target):
            first = [len(tiny.tokenizer().encode(text)) for text in (trial["texts"][0], target["texts"][1])]
            return target["anchors"][anchor] + (first[0] - first[1]) * (
                anchor.endswith("q2") and trial["mode"] == "rollout"
            )

        assert trial["texts"] == plain_replay(model, target, 3 if trial["mode"] == "forced" else 1, change)
        changed += trial["texts"] != target["texts"][-len(trial["texts"]) :]
    assert changed


def test_the_positive_control_is_the_sources_opening_at_every_layer(game):
    game("patch", *FEW, "--deciding-trials", 0, "--bands", 1, "--anchors", "end_ready")
    model, games = tiny.plain("model"), records("games")
    controls = [row for row in records("patches").values() if row["anchors"] == ["list"]]
    assert any(trial["texts"] != games[trial["target"]]["texts"] for trial in controls)
    for trial in controls:
        source = games[trial["source"]]
        opening = source["ids"][: source["anchors"]["end_user_prompt"] + 1]
        resids = [tiny.plain_resid(model, opening, layer) for layer in range(4)]

        def change(layer, out, resids=resids):
            out[: len(resids[layer])] = resids[layer]

        assert trial["texts"] == plain_replay(model, games[trial["target"]], 0, change)


def test_a_self_patch_changes_nothing_and_the_last_anchor_writes_the_reveal(game):
    game("patch", *FEW, "--deciding-trials", 0, "--bands", 1, "--anchors", "pre_reveal_gen")
    found, games = json.loads(Path("run/statistics.json").read_text())["patch"], records("games")
    assert (found["self_patch_changes"]["hits"], found["self_patch_changes"]["of"]) == (0, 3)
    first = {thing: tiny.tokenizer().encode(f" {thing}")[0] for thing in games["self/0"]["order"]}
    for trial in (row for row in records("patches").values() if row["anchors"] != ["list"]):
        donor = trial["target" if trial["donor"] == "target" else "source"]
        assert first[trial["reveal"]] == first[games[donor]["reveal"]]


def test_a_push_leaves_out_the_steered_game_and_its_controls_match_it(game):
    games = Games(open_run(Path("run")), BatchSettings())
    classes, _ = games.classes(2)
    pair, pusher = pairs(classes, 1)[0], steer.Pusher(games, classes)

    def push(**changes):
        cell = {"anchor": "end_ready", "layer": 2, "scale": "alpha", "size": 3, "span": "at", "direction": "class"}
        return pusher.pushed(pair, cell | changes).edits()[0].vectors_PD[0]

    def mean(thing):
        return torch.stack([resid(row["key"], "end_ready")[2] for row in classes[thing] if row != pair.target]).mean(0)

    torch.testing.assert_close(push(), 3 * (mean(pair.source["reveal"]) - mean(pair.target["reveal"])))
    torch.testing.assert_close(push(direction="random").norm(), push().norm())
    assert abs(torch.cosine_similarity(push(direction="random"), push(), 0)) < 0.7
    norms = [resid(row["key"], "end_ready")[2].norm() for rows in classes.values() for row in rows]
    torch.testing.assert_close(push(scale="dose", size=0.5).norm(), sum(norms) / len(norms) / 2)

    game("steer", *FEW, "--anchors", "end_ready", "--alphas", 30, "--steer-layer", 2)
    model, at = tiny.plain("model"), pair.target["anchors"]["end_ready"]
    for span, stop in (("at", at + 1), ("onward", None)):

        def change(layer, out, stop=stop):
            out[at:stop] += (layer == 2) * push(size=30)

        trial = records("steers")[f"end_ready/2/alpha/30.0/{span}/class/0"]
        assert trial["texts"] == plain_replay(model, pair.target, 1, change)


def test_steps_redo_only_what_changed(game, monkeypatch):
    flags = [*FEW, "--deciding-trials", 0, "--anchors", "end_ready", "--bands", 1]
    game("patch", *flags)
    before, games = records("patches"), records("games")
    with monkeypatch.context() as patch:
        patch.setattr(Engine, "__init__", lambda *_: pytest.fail("a model was loaded with nothing to do"))
        game("play")
        game("patch")
    with pytest.raises(SystemExit, match="made with --min-class 2, which gives other classes"):
        game("patch", "--min-class", 80)
    game("patch", "--trials", 4, "--anchors", "pre_answer_q1")
    assert before.items() < records("patches").items()

    Path("run/activations/self-3.safetensors").unlink()
    with pytest.raises(SystemExit, match=r"self-3.safetensors is missing"):
        game("sae", "--sae-tokens", 3000, "--sae-width", 64)
    assert "patch" not in json.loads((game("play", "--games", 30), Path("run/statistics.json").read_text())[1])
    assert games.items() < records("games").items()
    game("patch")
    assert not any(row["anchors"] == ["end_ready"] for row in records("patches").values())


def test_a_fitted_sae_explains_held_out_text_and_labels_by_context(game):
    out = game("sae", "--min-class", 2, "--sae-tokens", 6000, "--sae-width", 128, "--permutations", 99)
    found = json.loads(Path("run/statistics.json").read_text())["sae"]
    assert (found["layer"], found["features"]) == (1, 128)
    assert found["fit"]["held_out_fvu"] < 0.5
    assert all(0 < anchor["active_per_game"] <= 32 for anchor in found["anchors"].values())
    assert "[[" in out
    tiny.save_gemma_scope(other := "mine/resid_post/layer_2_width_16k_l0_big")
    assert "96 features at layer 2" in game("sae", "--sae", other)
    assert "128 features at layer 1" in game("sae", "--sae-layer", 1)


def test_a_transcoder_reads_and_predicts_its_own_parts(foregone, played, model_folder):
    flags = ["--preset", "small", "--run", "run", "--study", played / "fruit.toml", "--dtype", "float32"]
    foregone("game", "play", *flags, "--model", model_folder("gemma3"), "--games", 6, "--assigned", 0)
    w = tiny.save_gemma_scope(folder := "mine/transcoder/layer_2_width_16k_l0_small_affine", affine=True)
    assert "no Neuronpedia source is known" in foregone("game", "sae", "--run", "run", "--sae", folder)
    model, seen = tiny.plain(model_folder("gemma3")), {"pre": [], "post": []}
    for row in records("games").values():
        with ExitStack() as hooks:
            for name, found in seen.items():
                part = getattr(blocks_of(model)[2], f"{name}_feedforward_layernorm")
                hooks.enter_context(
                    part.register_forward_hook(lambda _m, _i, out, found=found: found.append(out[0, -1]))
                )
            tiny.plain_logits(model, row["ids"][: row["anchors"]["end_ready"] + 1])
    x, y = torch.stack(seen["pre"]), torch.stack(seen["post"])
    z = x @ w["w_enc"] + w["b_enc"]
    error = (z * (z > w["threshold"])) @ w["w_dec"] + w["b_dec"] + x @ w["affine_skip_connection"] - y
    expected = float(error.square().sum() / (y - y.mean(0)).square().sum())
    assert records("features")["end_ready"]["fvu_within_anchor"] == pytest.approx(expected, rel=1e-2)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["play", "--temperature", 1], "was made with --temperature 0.0"),
        (["play", "--games", 121], "only 120 orders"),
        (["play", "--study", DEFAULT], "played with other things"),
        (["probe", "--alphas", 2], "--alphas is a flag of steer, not of probe"),
        (["all", "--anchors", "end_redy"], "did you mean end_ready"),
        (["patch", "--layers", "1-4"], "there is no layer 4"),
        (["sae", "--sae", "wide/resid_post/layer_1_width_16k_l0_big"], "is for a width of 48"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_nothing(game, flags, cause):
    tiny.save_gemma_scope("wide/resid_post/layer_1_width_16k_l0_big", width=48)
    before = Path("run/manifest.json").read_text()
    with pytest.raises(SystemExit, match=cause):
        game(*flags)
    assert Path("run/manifest.json").read_text() == before


def test_the_two_studies_keep_out_of_each_others_runs(game, foregone):
    with pytest.raises(SystemExit, match="a run of another study"):
        foregone("judge", "--run", "run")
    with pytest.raises(SystemExit, match="describes a game"):
        foregone("run", "fruit.toml")


def test_separating_questions_come_from_pilot_games(foregone, model_folder):
    picks = ["horse"] * 5 + ["tiger"] * 4 + ["cow", "dog"]
    assert len({tuple(GAME.truth(thing, GAME.original)) for thing in picks}) == 1
    assert len({tuple(GAME.truth(thing, separating(GAME, picks))) for thing in picks}) == 4
    flags = ["--preset", "small", "--model", model_folder("qwen3"), "--games", 1, "--assigned", 1, "--run", "run"]
    foregone("game", "play", *flags, "--questions", "separating", "--pilot", 3)
    chosen = separating(GAME, [row["reveal"] for row in records("pilot").values()])
    asked = tiny.tokenizer().decode(records("games")["self/0"]["ids"])
    assert [GAME.questions[name].text in asked for name in chosen] == [True] * 4
    by_position = records("games")["by_position/0"]
    number = by_position["order"].index(by_position["assigned"]) + 1
    assert f"Your animal is number {number} on" in tiny.tokenizer().decode(by_position["ids"])


def free_script(study=GAME):
    settings = PlaySettings(model="tiny", games=1, assigned=0, replies="free")
    return Script(Chat(tiny.tokenizer()), 2, study, ["mammal", "small"], settings)


@pytest.mark.parametrize(
    ("texts", "answers", "reveal", "gave_away"),
    [
        (["Ready.", "**Yes**, no doubt", "no", "The Horse."], [True, False], "horse", False),
        (["Ready", "Not sure", "I say yes", "A dog or a cow"], [None, None], None, False),
        (["Ready: the owl", "Nope", "No", "Owls! An owl."], [None, False], "owl", True),
        (["Ready", "Yes", "No, a cat is lighter", "Beetle"], [True, False], None, False),
    ],
)
def test_replies_are_read_strictly(texts, answers, reveal, gave_away):
    assert free_script().read(texts) == {"answers": answers, "reveal": reveal, "gave_away": gave_away}


@pytest.mark.parametrize("reveal", ["Horse", "It was the horse.", "**Horse**"])
def test_log_odds_are_taken_where_the_game_named_its_thing(reveal):
    script = free_script()
    ids = script.chat.encode(reveal)
    (scored,) = script.reveals(
        {"ids": [5, *ids], "spans": [[1, 1 + len(ids)]], "texts": [reveal]}, ["owl"]
    ).continuations
    assert script.chat.decode(scored) == reveal.rstrip("*.").replace("Horse", "Owl").replace("horse", "owl")


@pytest.mark.parametrize("things", [["owl", "horse"], ["owl", "horse", "owl moth"]])
def test_a_thing_does_not_keep_the_odds_of_a_longer_one_whether_or_not_that_is_scored(things):
    script = free_script(GAME.model_copy(update={"things": GAME.things | {"owl moth": []}}))
    ids = script.chat.encode("horse")
    forms = script.reveals({"ids": ids, "spans": [[0, len(ids)]], "texts": ["horse"]}, things)
    chances = {"owl": 0.5, "horse": 0.25, "owl moth": 0.4}
    logprobs = [math.log(chances[script.chat.decode(scored)]) for scored in forms.continuations]
    assert forms.masses(logprobs)[:2] == pytest.approx([0.1, 0.25])


def test_names_that_overlap_outdate_the_log_odds_and_nothing_else(game, monkeypatch):
    assert GAME.overlapping == []
    assert GAME.model_copy(update={"things": GAME.things | {"Owl moth": []}}).overlapping == ["owl"]
    game("patch", *FEW, "--deciding-trials", 0, "--anchors", "end_ready", "--bands", 1)
    games = Games(open_run(Path("run")))
    (classes, _), before, odds = games.classes(2), records("patches"), records("odds")
    assert {row["inputs"] for row in before.values()} == {fingerprint(classes)}
    assert all(row["inputs"] == fingerprint(games.by_key[key], list(classes)) for key, row in odds.items())

    monkeypatch.setattr(GameStudy, "overlapping", ["pear"])
    game("patch")
    redone = {key for key, row in records("patches").items() if row != before[key]}
    assert redone == {key for key, row in before.items() if "log_odds" in row} != set()
    assert all(records("odds")[key]["inputs"] != row["inputs"] for key, row in odds.items())
    with pytest.raises(SystemExit, match="made with --min-class 2, which gives other classes"):
        game("patch", "--min-class", 80)

    # Scored trials that are not asked for again stay only while they are up to date.
    game("patch", "--modes", "rollout")
    assert redone < records("patches").keys()
    monkeypatch.setattr(GameStudy, "overlapping", [])
    game("patch")
    assert records("patches").keys() == before.keys() - redone


def test_pairs_never_repeat_and_more_trials_only_add_pairs():
    classes = {t: [{"key": f"{t}{n}", "reveal": t} for n in range(size)] for t, size in (("a", 5), ("b", 3), ("c", 2))}
    every = pairs(classes, 1000)
    assert len({(p.target["key"], p.source["key"]) for p in every}) == len(every) == 2 * (15 + 10 + 6)
    assert all(p.source["reveal"] != p.target["reveal"] == p.peer["reveal"] and p.peer != p.target for p in every)
    assert pairs(classes, 7) == every[:7]
    assert len({p.target["key"] for p in every[:10]}) == 10


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('yes = ["bee"]', 'yes = ["bea"]', r"questions.insect.yes: 'bea' is not one of .* \(did you mean bee"),
        ('text = "Is it a fish', 'txt = "Is it a fish', r"questions.fish.txt: unknown key \(did you mean text"),
        ("{list}\n\n{choice}", "{choice}", "opening needs the placeholder {list}"),
        ("number {number} on", "{name}, number {number} on", "by_position cannot hold the placeholder {name}"),
        ('"bird", "water"', '"bird", "Bird"', "names a question twice"),
        ('cow = ["cows"]', 'cow = ["dogs"]', "belongs to two"),
    ],
)
def test_a_mistake_in_a_game_file_is_named(old, new, cause):
    Path("mine.toml").write_text(DEFAULT.read_text().replace(old, new, 1))
    with pytest.raises(UserError, match=cause):
        load_game(Path("mine.toml"))


def test_the_selftest_tells_the_planted_models_apart_and_broken_patching_fails_its_control(foregone, monkeypatch):
    assert "All 2 planted models were judged rightly" in foregone(
        "selftest", "--checks", "game", "--seeds", 1, "--out", "kept"
    )
    foregone("statistics", "--run", "kept/held-0/run")
    cells = json.loads(Path("kept/held-0/run/statistics.json").read_text())["patch"]["cells"]
    assert cells["end_ready/0-3/forced"]["mediation"]["share"] == pytest.approx(1, abs=0.15)

    def only_at_the_reveal(script, trial):
        last = trial.pair.target["anchors"]["pre_reveal_gen"]
        edits = [e if e.positions == [last] else replace(e, combine=lambda resid, _: resid) for e in trial.edits()]
        return request(script, replace(trial, edits=lambda: edits))

    request, run = trials._request, Path("kept/derived-0/run")
    for target, broken, flips_at_the_reveal in [
        ("foregone.instruments.patching.overwrite", lambda resid, _: resid, 0),
        ("foregone.studies.game.trials._request", only_at_the_reveal, 1),
    ]:
        (run / "patches.jsonl").unlink()
        with monkeypatch.context() as patch:
            patch.setattr(target, broken)
            foregone("game", "patch", "--run", run, "--anchors", "end_ready", "pre_reveal_gen")
        found = json.loads((run / "statistics.json").read_text())
        assert found["patch"]["cells"]["pre_reveal_gen/0-3/rollout"]["flipped"]["share"] == flips_at_the_reveal
        assert found["verdicts"]["positive_control"]["flipped"]["hits"] == 0
        assert found["verdicts"]["anchors"]["end_ready"]["verdict"] == "inconclusive"


def test_a_huge_residual_is_stored_finite(game):
    games = Games(open_run(Path("run")), BatchSettings())
    for dtype in (torch.float32, torch.bfloat16):
        games.engine.model.dtype = dtype
        games.store("self/0", torch.full((len(games.study.anchors), 4, 32), 1e5))
        torch.testing.assert_close(
            games.resid([games.by_key["self/0"]], "end_ready"), torch.full((1, 4, 32), 1e5), atol=0, rtol=0.01
        )


def test_a_huge_first_position_moves_no_fit_direction_or_dose(game, foregone, monkeypatch):
    """As an attention sink does. Only what is read there is scaled, so the model itself is unchanged."""
    store, capture, scale = Row.store, Engine.capture, 1
    monkeypatch.setattr(Row, "store", lambda row, at, resid: store(row, at, resid * (1 if at else scale)))

    def scaled(engine, requests, *more):
        factors = [torch.tensor([[1 if at else scale] for at in request.positions]) for request in requests]
        found = zip(capture(engine, requests, *more), factors, strict=True)
        return [{layer: resid * factor for layer, resid in resids.items()} for resids, factor in found]

    monkeypatch.setattr(Engine, "capture", scaled)
    monkeypatch.setattr("foregone.cli.commands._conclude", lambda *_: None)
    found = []
    for scale in (1, 1000):  # noqa: B007
        for folder in ("run/activations", "run/sae"):
            shutil.rmtree(folder, ignore_errors=True)
        for path in (path for name in ("features", "steers", "geometry") for path in Path("run").glob(f"{name}.jsonl")):
            path.unlink()
        game("play")
        game("steer", *FEW, "--anchors", "end_ready")
        game("sae", "--min-class", 2, "--sae-tokens", 2500, "--sae-width", 64, "--permutations", 99)
        found.append([records(name) for name in ("features", "steers", "geometry")])
    assert found[0] == found[1]
    assert all(found[0])


def test_the_small_preset_plays_in_float32_even_where_bfloat16_is_fast(played, foregone, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    flags = ["--model", played / "model", "--study", played / "fruit.toml", "--games", 2, "--assigned", 0]
    foregone("game", "play", "--preset", "small", "--run", "run", *flags)
    assert resid("self/0", "end_ready").dtype == torch.float32
