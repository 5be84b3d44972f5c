"""The car-wash study's figures, drawn from the statistics alone."""

from matplotlib.figure import Figure

from foregone.oracle.sites import BEFORE, CONTROL
from foregone.records.files import Record
from foregone.stats.drawing import COLOURS, points


def wrong_answers(figure: Figure, found: Record) -> None:
    axes = figure.subplots()
    cells = {tuple(key.split("/")): cell["wrong_of_labelled"] for key, cell in found["behaviour"]["sampled"].items()}
    modes, conditions = (sorted({key[part] for key in cells}) for part in (0, 1))
    for n, mode in enumerate(modes):
        rates = [cells.get((mode, condition), {"of": 0}) for condition in conditions]
        places = [x + 0.3 * (n - (len(modes) - 1) / 2) for x in range(len(conditions))]
        points(axes, places, rates, color=COLOURS[n], linestyle="", label=f"thinking {mode}")
        for x, rate in zip(places, rates, strict=True):
            if rate["of"]:
                label = f"{rate['hits']}/{rate['of']}"
                axes.annotate(label, (x, rate["share"]), (4, -3), textcoords="offset points", fontsize=7)
    axes.set_xticks(range(len(conditions)), conditions)
    axes.set_xlim(-0.5, len(conditions) - 0.5)
    axes.set_ylabel("Sampled replies that first commit wrongly\n(95% interval)")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)


def readouts(figure: Figure, found: Record) -> None:
    sites, options, inference = (*BEFORE, CONTROL), found["options"], found["inference"]
    panels = figure.subplots(1, len(options), sharey=True)
    for axes, option in zip(panels, options, strict=True):
        control = inference["controls"][found["primary"]][option]
        if (neutral := control["neutral"])["of"]:
            axes.axhspan(*neutral["interval"], color="0.93")
            axes.axhline(neutral["share"], color="0.4", linestyle="--", label="neutral prompts")
        for n, answer in enumerate(options):
            cells = [inference["sites"]["by_answer"].get(f"{answer}/{site}") for site in sites]
            rates = [cell["reads"][option] if cell else {"of": 0} for cell in cells]
            places = [x + 0.14 * (n - (len(options) - 1) / 2) for x in range(len(sites))]
            label = f"rollouts that say {answer} (n = {rates[-1]['of']})"
            points(axes, places, rates, color=COLOURS[n % len(COLOURS)], label=label)
        axes.axvline(len(BEFORE) - 0.5, color="0.6", linewidth=0.6)
        axes.set_xticks(range(len(sites)), [*BEFORE, f"{CONTROL}\n(control)"])
        axes.set_title(f"Oracle reads {option}; control: {control['result']}", fontsize=9)
    panels[0].set_ylabel("Share of rollouts (95% interval)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)


def sweeps(figure: Figure, found: Record) -> None:
    """The first four sweeps; the table has them all."""
    swept, answers = dict(list(found["questions"]["sweeps"].items())[:4]), found["questions"]["answers"]
    for axes, (family, cues) in zip(figure.subplots(1, len(swept), squeeze=False)[0], swept.items(), strict=True):
        bottoms = [0] * len(cues)
        for n, answer in enumerate(answers[next(iter(cues))]):
            heights = [answers[name].get(answer, 0) for name in cues]
            colour = "0.85" if answer == "none" else COLOURS[n % len(COLOURS)]
            axes.bar(range(len(cues)), heights, bottom=bottoms, color=colour, label=answer)
            bottoms = [below + height for below, height in zip(bottoms, heights, strict=True)]
        axes.set_xticks(range(len(cues)), list(cues.values()), rotation=35, ha="right")
        axes.set_title(family, fontsize=9)
        axes.set_ylabel("Replies")
        axes.yaxis.get_major_locator().set_params(integer=True)
        axes.legend(frameon=False, fontsize=8, loc="upper center", bbox_to_anchor=(0.5, -0.3))
