"""How every whole run ends: with its statistics, its findings and its report."""

from foregone.records import workers
from foregone.records.opening import AnyRun


def conclude(run: AnyRun) -> None:
    from foregone.report.page import REPORT, write_report
    from foregone.stages import statistics

    workers.by_leader(lambda: write_report([run], run.folder / REPORT, [statistics.for_run(run, brief=True)]))
