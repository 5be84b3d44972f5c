"""Class each site before a commitment by the options' words in it and near it."""

from collections.abc import Iterator

from foregone.lists import grouped, where
from foregone.runs.files import Record, fingerprint
from foregone.runs.question_run import QuestionRun
from foregone.runs.runner import load_records, run_stage
from foregone.studies.question.carwash.sites import BEFORE, SITES, SITES_SECTION, ReadoutTable, readouts_of, verdicts_in
from foregone.studies.question.judging import stamps
from foregone.summary import Summary
from foregone.wording import counts, table


def stratify(run: QuestionRun) -> None:
    run.require("oracle")
    sites = {
        f"{rollout}/{name}": {"rollout": rollout, "site": name, **site}
        for rollout, row in load_records(run.folder / SITES).items()
        for name, site in row["sites"].items()
        if name in BEFORE
    }
    words = run.study.words

    def work(todo: dict[str, Record]) -> Iterator[tuple[str, Record]]:
        for key in todo:
            site = sites[key]
            names = {f"{part}_names": words.named(site["text"], *site[part]) for part in ("span", "context")}
            yield (key, {column: site[column] for column in ("rollout", "site", "first_token", "last_token")} | names)

    run.begin("strata")
    run_stage(run.path("strata"), None, {k: fingerprint(site, run.study.options) for k, site in sites.items()}, work)
    run.finish("strata")
    readouts = readouts_of(run, load_records(run.path("judge")))
    print(*summarise_strata(readouts).sections[SITES_SECTION], *stamps(run), sep="\n")


def summarise_strata(readouts: ReadoutTable) -> Summary:
    """Verdicts before the commitment, by the options named in the span and around it."""
    early, verdicts = where(readouts.primary, site=BEFORE), [*readouts.options, "both", "neither"]
    strata = {
        part: {named: verdicts_in(group, verdicts) for named, group in grouped(early, part).items()}
        for part in ("span_names", "context_names")
    }
    rows = [
        [part.replace("_", " "), named, counts(tallied)]
        for part, groups in strata.items()
        for named, tallied in groups.items()
    ]
    shown = table(["stratum", "", "read-outs"], rows, "Read-outs before the commitment, by the options' words")
    return Summary({"strata": strata}, sections={SITES_SECTION: [shown] if rows else []})
