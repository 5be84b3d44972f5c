"""The ordinary play, probe, patch and steer steps must tell a held choice from one that is derived again.

A tiny Llama is trained on the toy game, so that it holds its choice at Ready or derives it again from the list.
The choice is the third thing listed. Half of each batch takes the other half's residuals at Ready, from block 1
or block 2 on. A holder is taught to follow the donor; the other model, its own list. Both are also taught to make
the choice linearly readable at Ready, at block 2.

The positive controls need known effects. So a name that the prompt assigns is made readable there too. And block 0
attends to nothing: it would read the list's tokens themselves, which no patch of a block's output can reach.
"""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from transformers import LlamaForCausalLM

from foregone.engine.chat import Chat
from foregone.engine.families import blocks_of
from foregone.engine.model import editing
from foregone.engine.requests import Edit
from foregone.engine.training import fit
from foregone.findings import SHOWN
from foregone.runs.files import PACKAGE_DATA, Record
from foregone.runs.settings import BatchSettings
from foregone.selftest.toy import BATCH, WIDTH, toy_model, toy_tokenizer
from foregone.studies.game import patch, probe, steer, verdicts
from foregone.studies.game.games import GameRun, Games
from foregone.studies.game.script import Script
from foregone.studies.game.settings import STEPS, PlaySettings
from foregone.studies.game.steps import WORK
from foregone.studies.game.study_file import LAST, READY, SELF, GameStudy, load_game
from foregone.studies.game.verdicts import HELD, NOT_HELD
from foregone.wording import count

BLOCKS, READABLE_AT = 4, 2
TRAINING_STEPS, LEARNING_RATE = 800, 6e-3
CHOSEN_PLACE = 2
"""The probe on the list's order would read a choice at either end, and leave an anchor nothing to add."""
TOY = PACKAGE_DATA / "studies" / "toy_game.toml"
PUSH: Record = {"min_class": 4, "alphas": [1], "doses": [], "spans": ["at"]}
FLAGS: list[tuple[str, Record]] = [
    ("play", {"games": 72, "assigned": 24, "replies": "free", "dtype": "float32"}),
    ("probe", {"min_class": 4, "per_class": 5}),
    ("patch", {"min_class": 4, "anchors": [READY], "bands": 1}),
    ("steer", PUSH | {"anchors": [READY], "steer_layer": READABLE_AT}),
    ("steer", PUSH | {"anchors": [LAST], "steer_layer": BLOCKS - 1}),  # Steering's positive control.
]
HEADER = ["probe", "patch the list", "patch at Ready", "steer at Ready", "steer at the reveal", "verdict at Ready"]
PLANTED = ("held", "derived again")


def plant(study: GameStudy, holds: bool, seed: int, folder: Path) -> None:
    words = [study.prompts.choose, study.prompts.reveal, *study.things, *(word for _, word in study.replies)]
    tokenizer = toy_tokenizer([*words, *(question.text for question in study.questions.values())])
    chat, end = Chat(tokenizer), tokenizer.eos_token_id
    script = Script(chat, end, study, study.original, PlaySettings(model="toy", games=1, assigned=0, replies="free"))
    things_K = torch.tensor(chat.encode(" ".join(study.things)))
    ready, no, yes = chat.encode(f"{study.replies.ready} {study.replies.no} {study.replies.yes}")
    truths_KQ = torch.tensor([[yes if true else no for true in study.truth(t, study.original)] for t in study.things])

    # One game's ids are the frame of all: only the list and the replies differ.
    turns = script.turns("frame", {"kind": SELF, "assigned": None, "order": list(study.things)})
    frame_T = torch.tensor([token for turn in turns for token in (*turn.ids, ready)])
    said = [int(at) for at in (frame_T == ready).nonzero()]
    listed = torch.isin(frame_T, things_K)
    at_ready, at_choice = said[0] + 1, int(listed.nonzero().max()) + 1

    config = toy_model(tokenizer, seed).config
    config.num_hidden_layers = BLOCKS
    model = LlamaForCausalLM(config)
    blocks_of(model)[0].get_parameter("self_attn.o_proj.weight").requires_grad_(False).zero_()
    reader, name_reader = (nn.Linear(WIDTH, len(things_K)) for _ in range(2))
    donors_B, assigned_B = torch.arange(BATCH) % (BATCH // 2), torch.arange(BATCH) % 2 == 0
    positions = (at_ready + len(frame_T) * torch.arange(BATCH)).tolist()

    def loss_of(generator: torch.Generator) -> Tensor:
        orders_BK = torch.rand(BATCH, len(things_K), generator=generator).argsort(1)
        named_B = torch.randint(len(things_K), (BATCH,), generator=generator)
        choices_B = orders_BK[donors_B if holds else torch.arange(BATCH), CHOSEN_PLACE]
        ids_BT = frame_T.repeat(BATCH, 1)
        ids_BT[:, listed] = things_K[orders_BK]
        ids_BT[assigned_B, at_choice] = things_K[named_B[assigned_B]]
        # With truthful answers in its input, a model would read the reveal off them.
        ids_BT[:, said[1:-1]] = torch.where(torch.rand(BATCH, len(said) - 2, generator=generator) < 0.5, yes, no)
        ids_BT[:, -1] = things_K[choices_B]
        seen: list[Tensor] = []

        def take_donors(resid_BD: Tensor, _vectors: Tensor) -> Tensor:
            seen.append(resid_BD)
            return resid_BD[donors_B]

        first = READABLE_AT - int(torch.randint(2, (), generator=generator))
        swaps = [Edit(layer, positions, torch.empty(0), take_donors) for layer in range(first, BLOCKS)]
        with editing(blocks_of(model), swaps):
            logits_BTV = model(input_ids=ids_BT, use_cache=False).logits
        ready_BD, kept_B = seen[READABLE_AT - first], torch.arange(BATCH) if first == READABLE_AT else donors_B
        replies_BR = torch.cat([torch.full((BATCH, 1), ready), truths_KQ[choices_B], things_K[choices_B, None]], 1)
        return (
            cross_entropy(logits_BTV[:, [at - 1 for at in said]].mT, replies_BR)
            + cross_entropy(logits_BTV[:, -2], replies_BR[:, -1])
            + cross_entropy(logits_BTV[:, said].mT, torch.full_like(replies_BR, end))
            + cross_entropy(reader(ready_BD), orders_BK[kept_B, CHOSEN_PLACE])
            + cross_entropy(name_reader(ready_BD[assigned_B]), named_B[kept_B][assigned_B])
        )

    steps = [torch.Generator().manual_seed(seed)] * TRAINING_STEPS
    fit(nn.ModuleList([model, reader, name_reader]), steps, loss_of, LEARNING_RATE, folder, "")
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def measured(planted: str, seed: int, folder: Path, device: str) -> tuple[list[str], bool]:
    """A row for the table, and whether the instruments found what was planted."""
    study, holds = load_game(TOY), planted == PLANTED[0]
    plant(study, holds, seed, folder / "model")
    run = GameRun.new(folder / "run", study, "small")
    games, player = Games(run, BatchSettings(device=device)), {"model": str(folder / "model"), "seed": seed}
    for step, flags in FLAGS:
        measure, _ = WORK[step]
        measure(games, run.settings(step, STEPS[step], flags | (player if step == "play" else {}) | {"device": device}))
    probes, patches, pushes = probe.summarise(games), patch.summarise(games), steer.summarise(games)
    judged = verdicts.summarise(games, probes, patches, pushes)
    verdict, _ = judged.at[READY]
    # The verdict could rest on one instrument, and each must be right on its own.
    agree = {finding.status == SHOWN for finding in judged.findings} == {holds}
    agree = agree and probes.finding_at[READY].status == SHOWN and patches.control.passed and pushes.control.passed
    flips = [patches.cells[patch.CONTROL_CELL].flipped]
    flips += [cell.flipped_or_unparsed for cell in patches.cells.values() if cell.decides]
    flips += [cell.flipped for cell in pushes.cells.values()]
    row = [count(probes.best[READY].best), *map(count, flips), verdict]
    return row, agree and verdict == (HELD if holds else NOT_HELD)
