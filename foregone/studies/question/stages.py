"""Every stage of a question's study, in order."""

from collections.abc import Mapping
from typing import Any

from foregone.instruments.oracle.adapters import find_oracle, has_oracle
from foregone.instruments.table import TimelineSettings
from foregone.runs.files import one_of
from foregone.runs.imported import Imported
from foregone.runs.question_run import QuestionRun
from foregone.runs.settings import JudgeSettings, RolloutSettings, SiteSettings
from foregone.studies.question import judging, rollouts
from foregone.studies.question.carwash import readouts, strata
from foregone.studies.question.timeline import trace, unavailable_for


def run_study(
    run: QuestionRun, flags: Mapping[str, Mapping[str, Any]], imported: Imported | None, timeline: bool, sites: bool
) -> None:
    """`flags` are by stage. With `sites`, the paper's oracle stages run too."""
    # A mistake in a later stage's flags or files should not wait for the earlier stages to end.
    sampling = run.settings("rollouts", RolloutSettings, flags["rollouts"])
    judge = run.settings("judge", JudgeSettings, flags["judge"])
    oracle = run.settings("oracle", SiteSettings, flags["oracle"])
    tracing = run.settings("timeline", TimelineSettings, flags["timeline"])
    for name in oracle.wordings:
        one_of(name, run.study.oracle.wordings, "--wordings")
    judging.check_early(judge, run.study)
    # With a server, the behavioural stages are worth having without an oracle.
    can_do_without = timeline or sampling.endpoint or run.served
    if sites := sites and (has_oracle(sampling.model, oracle.oracle) or not can_do_without):
        find_oracle(sampling.model, oracle.oracle)
    if timeline:
        unavailable_for(run.study, sampling.model, tracing)
    rollouts.sample(run, flags["rollouts"], imported)
    judging.label_run(run, flags["judge"])
    if not run.has_ids:
        return
    if sites and timeline and "position" not in run.trusted:
        print("The paper's oracle stages are skipped: the commitments' positions have not passed the gate.")
    elif sites:
        readouts.read_sites(run, flags["oracle"])
        strata.stratify(run)
    if timeline:
        trace(run, flags["timeline"])
