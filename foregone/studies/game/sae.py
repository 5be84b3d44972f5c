"""What a sparse dictionary makes of each anchor, and whether the choice survives in its code."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Final, NotRequired, TypedDict

from foregone.instruments.probe.grid import Scores, best_layers, score
from foregone.runs import files, workers
from foregone.runs.files import fingerprint
from foregone.runs.runner import load_records, run_stage
from foregone.studies.game.games import Games
from foregone.studies.game.probe import Sample
from foregone.studies.game.settings import SaeSettings
from foregone.studies.game.study_file import SELF
from foregone.summary import Summary
from foregone.wording import digits, table

if TYPE_CHECKING:
    from torch import Tensor

    from foregone.instruments.sae.dictionary import Differing, Strong

CODES: Final = ("dense", "sparse")


class Probed(Scores):
    games: int


class FeatureRow(TypedDict):
    """A row of features.jsonl. It has the last four only if there are classes to probe."""

    games: int
    fvu: float | None
    fvu_within_anchor: float | None
    uncentred: float | None
    active_per_game: float
    active_in_any: int
    top: list["Strong"]
    dense: NotRequired[Probed]
    sparse: NotRequired[Probed]
    differing: NotRequired[int]
    by_class: NotRequired[list["Differing"]]


def decompose(games: Games, settings: SaeSettings) -> None:
    from foregone.instruments.sae.dictionary import Code, by_class, strongest, unexplained
    from foregone.studies.game.sae_choice import ChosenDictionary

    run, played, sample = games.run, games.of_kind(SELF), Sample(games, settings)
    chosen = ChosenDictionary(games, settings)
    dictionary = chosen.dictionary

    def probes(x_ND: "Tensor") -> Probed:
        return {"games": len(x_ND), **score(x_ND[:, None], sample.labels, settings.permutations)}

    def work(todo: dict[str, FeatureRow]) -> Iterator[tuple[str, FeatureRow]]:
        taps = {tap: chosen.tapped(played, tap) for tap in {dictionary.reads, dictionary.predicts}}
        probed, centre_D = [played.index(game) for game in sample.games], taps[dictionary.predicts].mean((0, 1))
        for anchor in todo:
            at = games.study.anchors.index(anchor)
            x_ND, target_ND = taps[dictionary.reads][:, at], taps[dictionary.predicts][:, at]
            predicted_ND = dictionary.decode(code := dictionary.encode(x_ND), x_ND)
            record: FeatureRow = {
                "games": len(played),
                "fvu": unexplained(target_ND, predicted_ND, centre_D),
                "fvu_within_anchor": unexplained(target_ND, predicted_ND),
                "uncentred": unexplained(target_ND, predicted_ND, 0 * centre_D),
                "active_per_game": code.active_per_row,
                "active_in_any": len(code.features_A),
                "top": strongest(code),
            }
            if probed:
                code, things = Code(code.features_A, code.values_NA[probed]), list(sample.classes)
                record["dense"], record["sparse"] = probes(x_ND[probed]), probes(code.values_NA)
                record["differing"], record["by_class"] = by_class(code, sample.labels, things, settings.permutations)
            yield anchor, record

    basis = fingerprint(chosen.revision, chosen.about, played, sample.games, settings.permutations)
    if run.stages.get("sae", {}).get("dictionary") != chosen.about:
        # Shows that the dictionary fits the model, before the run takes it on.
        chosen.check_width(played[0])
    run.begin("sae", settings, dictionary=chosen.about, sample=sample.note)
    records = run_stage(run.path("sae"), "Features", dict.fromkeys(games.study.anchors, basis), work)
    shown = sorted({feature["feature"] for row in records for feature in (*row["top"], *row.get("by_class", ()))})
    workers.by_leader(lambda: files.write(run.folder / run.LABELS, files.pretty(chosen.labelled(shown))))
    run.finish("sae")


def summarise(games: Games) -> Summary:
    run = games.run
    # The tables show the numbers that statistics.json holds.
    about, sample = _rounded(run.stages["sae"]["dictionary"]), run.stages["sae"]["sample"]
    records: dict[str, FeatureRow] = _rounded(load_records(run.path("sae")))
    labelled, sizes = files.read_json(run.folder / run.LABELS), sample["classes"].values()
    grids = {code: best_layers({at: row[code] for at, row in records.items()}, sizes) for code in CODES if sizes}
    anchors, rows, features = {}, [], []
    for anchor, row in records.items():
        anchors[anchor] = {name: value for name, value in row.items() if name not in ("key", "inputs")}
        for code, site in (probed := {code: grid[anchor] for code, grid in grids.items()}).items():
            site.times_chance, site.p = _rounded([site.times_chance, site.p])
            anchors[anchor][code] = {"best": _rounded(site.best), "times_chance": site.times_chance, "p": site.p}
        fit = digits(row["fvu"], 3), digits(row["fvu_within_anchor"], 3)
        activity = f"{row['active_per_game']:.0f}", row["active_in_any"], row.get("differing", "")
        rows.append([anchor, *fit, *activity, *(probed.get(code, "") for code in CODES)])
        shown = [(top["feature"], "strongest") for top in row["top"][:1]]
        shown += [(top["feature"], f"highest in {top['highest_in']}") for top in row.get("by_class", [])[:1]]
        features += [[anchor, n, why, labelled["labels"].get(str(n), "(unlabelled)")[:90]] for n, why in shown]
    kind = "transcoder" if about["transcoder"] else "SAE"
    blocks = [f"The {kind} {about['name'] or 'fitted here'}: {about['features']} features at layer {about['layer']}."]
    if fitted := about["fit"]:
        fvu = digits(fitted["held_out_fvu"], 3)
        blocks.append(f"Fitted on {fitted['tokens']} tokens. Its FVU on held-out text is {fvu}.")
    header = ["anchor", "FVU", "within anchor", "active", "in any game", "differ by class", "dense probe"]
    blocks.append(table([*header, "sparse probe"], rows, "The dictionary at each anchor"))
    blocks.append(table(["anchor", "feature", "", "label"], features, "Top features (statistics.json has more)"))
    blocks += [f"{number} features are unlabelled: {reason}." for reason, number in labelled["unlabelled"].items()]
    return Summary({"sae": about | sample | {"anchors": anchors} | labelled}, sections={"Sparse features": blocks})


def _rounded(value: Any) -> Any:
    """Any JSON, with its numbers to four digits."""
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_rounded, value))
    return float(f"{value:.4g}") if isinstance(value, float) else value
