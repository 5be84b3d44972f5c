"""A twenty-questions run's statistics as text for a terminal, step by step."""

from collections.abc import Iterator

from foregone.printing import harmless, table
from foregone.records.files import Record
from foregone.records.game import BY_NAME, BY_POSITION, SELF
from foregone.stats.report import count, counts, p_value, rate

NO_PAIRS = "No trials: fewer than two things were each revealed in --min-class usable games."


def of_run(found: Record) -> str:
    return "\n\n".join([*(of_step(found, step) for step in _SECTIONS if step in found), findings(found)])


def of_step(found: Record, step: str) -> str:
    return harmless("\n".join(_SECTIONS[step](found)))


def _number(value: float | None, spec: str = ".3g") -> str:
    return "n/a" if value is None else format(value, spec)


def _dropped(dropped: dict[str, int]) -> Iterator[str]:
    if dropped:
        yield f"Left out as too rare: {counts(dropped)}"


def _play(found: Record) -> Iterator[str]:
    yield f"{found['model']}, with {found['replies']} replies at temperature {found['temperature']:g}"
    yield f"Questions: {' '.join(found['questions'].values())}"
    kinds = found["play"]
    own = kinds[SELF]
    yield f"Reveals in {own['games']} self-chosen games, {own['usable']} usable: {counts(own['reveals'])}"
    columns = [kind["format_failures"] | kind for kind in kinds.values()]
    names = [
        *kinds[SELF]["format_failures"],
        "true_answers",
        "yes_answers",
        "wholly_true_games",
        "revealed_as_assigned",
    ]
    rows = [[name.replace("_", " "), *(rate(c[name]) if name in c else "" for c in columns)] for name in names]
    yield table(["", *(kind.replace("_", " ") for kind in kinds)], rows)


def _probed(cell: Record | None) -> str:
    return f"{count(cell['best'])} {cell['times_chance']:.2f}x {p_value(cell['p'])}" if cell else ""


def _probe(found: Record) -> Iterator[str]:
    own = found["probe"][SELF]
    yield from _dropped(own["dropped"])
    if "anchors" not in own:
        yield "No probe: fewer than two things were each revealed in --min-class usable games."
        return
    yield f"Probes on {counts(own['classes'])}. Chance is {own['chance']:.0%}."
    if len(set(own["classes"].values())) > 1:
        yield f"The classes are unequal: always naming the commonest gets {own['commonest_class']:.0%}."
    yield "Each anchor's best layer, with p corrected for the whole grid:"
    controls = [found["probe"][kind].get("anchors", {}) for kind in (BY_POSITION, BY_NAME)]
    rows = [
        [
            name,
            cell["best_layer"] if name in own["anchors"] else "",
            rate(cell["best"]),
            f"{cell['times_chance']:.2f}x",
            p_value(cell["p"]),
            *(_probed(control.get(name)) for control in controls),
        ]
        for name, cell in (own["anchors"] | own["baselines"]).items()
    ]
    yield table(["reads", "layer", "accuracy", "of chance", "", "assigned by position", "assigned by name"], rows)


def _mediated(mediation: Record | None) -> str:
    if not mediation:
        return ""
    return (
        "withheld"
        if mediation["share"] is None
        else "{:.0%} [{:.0%}, {:.0%}]".format(mediation["share"], *mediation["interval"])
    )


def _patch(found: Record) -> Iterator[str]:
    patch = found["patch"]
    yield from _dropped(patch["dropped"])
    if not patch["cells"]:
        yield NO_PAIRS
        return
    yield f"Patching, in {patch['trials']} trials."
    yield f"A self-patch changes a reply in {count(patch['self_patch_changes'])} games."
    yield (
        f"{len(patch['fragile_games'])} of {patch['target_games']} target games are fragile: "
        "their reveal changes under a patch that carries no other choice."
    )
    rows = [
        [
            name,
            rate(cell["flipped"]),
            *(cell["outcomes"][outcome] for outcome in ("kept", "other", "unparsed")),
            count(cell["flipped_in_steady_games"]),
            count(cell["control"]["flipped"]) if "control" in cell else "",
            count(cell["answers_changed"]) if "answers_changed" in cell else "",
            _mediated(cell.get("mediation")),
        ]
        for name, cell in patch["cells"].items()
    ]
    header = ["anchors/layers/mode", "flipped to source", "kept", "other", "unparsed", "if steady", "control"]
    yield table([*header, "answers changed", "share of log-odds"], rows)
    yield "statistics.json has each cell's class-by-class matrix."


def _steer(found: Record) -> Iterator[str]:
    steer = found["steer"]
    yield from _dropped(steer["dropped"])
    if not steer["cells"]:
        yield NO_PAIRS
        return
    yield f"Steering, in {steer['trials']} trials. The last two columns count answers that tell the two things apart."
    rows = [
        [
            name,
            rate(cell["flipped"]),
            cell["outcomes"]["unparsed"],
            count(cell["control"]["flipped"]),
            count(cell["answers_changed"]),
        ]
        + [count(cell["telling_answers"][fit]) for fit in ("fit_original", "fit_steered")]
        for name, cell in steer["cells"].items()
    ]
    yield table(
        ["anchor/layer/push/span", "flipped", "unparsed", "random", "answers changed", "fit original", "fit steered"],
        rows,
    )
    rows = [
        [name, *(_number(value, ".4g") for value in measures.values())] for name, measures in steer["geometry"].items()
    ]
    yield "\n" + table(["anchor/layer", "norm", "class gap", "leverage", "d'", "d' cross-validated"], rows)


def _sae(found: Record) -> Iterator[str]:
    sae = found["sae"]
    kind = "transcoder" if sae["transcoder"] else "SAE"
    yield f"The {kind} {sae['name'] or 'fitted here'}: {sae['features']} features at layer {sae['layer']}."
    if fit := sae["fit"]:
        yield f"Fitted on {fit['tokens']} tokens. Its FVU on held-out text is {_number(fit['held_out_fvu'])}."
    rows = [
        [
            name,
            _number(a["fvu"]),
            _number(a["fvu_within_anchor"]),
            f"{a['active_per_game']:.0f}",
            a["active_in_any"],
            a.get("differing", ""),
            _probed(a.get("dense")),
            _probed(a.get("sparse")),
        ]
        for name, a in sae["anchors"].items()
    ]
    yield table(
        ["anchor", "FVU", "within anchor", "active", "in any game", "differ by class", "dense probe", "sparse probe"],
        rows,
    )
    rows = [
        [name, feature["feature"], why, sae["labels"].get(str(feature["feature"]), "(unlabelled)")[:90]]
        for name, a in sae["anchors"].items()
        for feature, why in [
            *((f, "strongest") for f in a["top"][:1]),
            *((f, f"highest in {f['highest_in']}") for f in a.get("by_class", [])[:1]),
        ]
    ]
    yield "\n" + table(["anchor", "feature", "", "label (statistics.json has more)"], rows)
    for reason, number in sae["unlabelled"].items():
        yield f"{number} features are unlabelled: {reason}."


def findings(found: Record) -> str:
    if not found.keys() & {"probe", "patch", "steer"}:
        return "No verdicts yet: they need probe, patch and steer."
    control, probed = found["verdicts"]["positive_control"], found.get("probe", {}).get(SELF, {}).get("anchors", {})
    lines = ["Verdicts"]
    if control["flipped"]:
        result = "passes" if control["passed"] else "FAILS"
        lines.append(f"Patching's positive control {result}: all anchors at once flip {rate(control['flipped'])}.")
    rows = []
    for anchor, at in found["verdicts"]["anchors"].items():
        best = min(at["tests"].values(), key=lambda test: (test["p"], -test["flipped"]["share"]), default=None)
        test = f"{count(best['flipped'])} vs {count(best['control'])} {p_value(best['p'])}" if best else ""
        bound = rate(at["flipped_or_unparsed"]) if at["flipped_or_unparsed"] else ""
        rows.append([anchor, at["verdict"], _probed(probed.get(anchor)), bound, test, at["why"]])
    return "\n".join(
        [*lines, table(["anchor", "verdict", "probe", "patch flips", "best test vs control", "why"], rows)]
    )


_SECTIONS = {"play": _play, "probe": _probe, "patch": _patch, "steer": _steer, "sae": _sae}
