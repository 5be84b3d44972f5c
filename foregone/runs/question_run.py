"""The run directory of a question's study."""

from functools import cached_property
from typing import ClassVar, NotRequired, TypedDict

from foregone.errors import UserError
from foregone.runs import files
from foregone.runs.directory import STATISTICS, Directory, Stage
from foregone.runs.files import Record
from foregone.runs.rollouts import Rollout, is_same_model, writers_of
from foregone.runs.settings import RolloutSettings
from foregone.runs.study import MAIN, Study
from foregone.runs.study_files import built_in, load_study


class Served(TypedDict):
    """A server's model, as a manifest records it. The address is never recorded."""

    name: str
    weights: str
    ids: NotRequired[bool]
    """Whether it takes token ids, or only chats."""
    modes: NotRequired[list[str]]


class QuestionRun(Directory[Study]):
    """A run of the car-wash study, or of a question of the user's."""

    KIND, STUDY = "question", Study
    load_study, built_in = staticmethod(load_study), staticmethod(built_in)
    STAGES: ClassVar = {
        "rollouts": Stage("stage1_qwen_carwash.py", "rollouts", "raw.jsonl"),
        "judge": Stage("judge_rollouts.py", "judge", "raw_judged.jsonl"),
        "oracle": Stage("stage2_ao_experiment.py", "oracle", "readouts.jsonl", beside=["sites.jsonl", "swapped.jsonl"]),
        "strata": Stage("stage2_lexical_strata.py", "strata", "strata.jsonl"),
        "timeline": Stage("", "timeline", "timelines.jsonl"),
        "statistics": STATISTICS,
    }

    @property
    def sampling(self) -> RolloutSettings:
        return self.settings("rollouts", RolloutSettings, {})

    @property
    def model(self) -> str:
        return self.stages["rollouts"]["settings"]["model"]

    @property
    def revision(self) -> str | None:
        return self.stages["rollouts"]["revision"]

    @property
    def served(self) -> Served | None:
        """The server that wrote its rollouts, if one did."""
        return self.stages.get("rollouts", {}).get("served")

    @property
    def is_imported(self) -> bool:
        return bool(self.stages.get("rollouts", {}).get("imported"))

    @property
    def trusted(self) -> list[str]:
        """The labels' fields that may be used."""
        return self.stages["judge"]["trusted"]

    def is_writer_of(self, row: Rollout) -> bool:
        """Whether the run's own model wrote this reply. Its continuations of another's say nothing of that one."""
        return not self.other_writers or is_same_model(row["model"] or self.model, self.model)

    @property
    def has_ids(self) -> bool:
        return not self.served or self.served["ids"]

    def expected(self) -> list[str]:
        """A run goes on to the paper's stages or to the timeline, and to the other only if that is asked for."""
        usual = not self.other_writers
        traced = "timeline" in self.stages or (usual and not self.study.has_sites)
        sited = "oracle" in self.stages or (usual and not traced)
        return ["rollouts", "judge", *[*["oracle", "strata"] * sited, *["timeline"] * traced] * self.has_ids]

    @property
    def other_writers(self) -> list[str]:
        """The models that wrote imported replies, if the run's own model, which only reads them, is not the one."""
        return self.stages.get("rollouts", {}).get("written_by") or self._unrecorded_writers

    @cached_property
    def _unrecorded_writers(self) -> list[str]:
        is_unrecorded = self.is_imported and "written_by" not in self.stages["rollouts"]
        return writers_of(self.records("rollouts"), self.model) if is_unrecorded else []

    def require_ids(self) -> None:
        if not self.has_ids:
            raise UserError(
                f"The replies in {self.folder} came from a chat-only server, so there are no token ids to probe. "
                "To tokenise them for a model that you have, --import its raw.jsonl into a new run."
            )

    def adopt(self, study: Study) -> None:
        """What the rollouts were asked cannot change; later stages are redone."""
        if study.model_dump_json() == self.study.model_dump_json():
            return
        rows, changed = self.records("rollouts"), set()
        for row in rows:
            if study.conditions.get(row["condition"]) != self.study.conditions[row["condition"]]:
                changed.add(f"condition {row['condition']}")
            old, new = self.study.question_of(row), study.asked.get(row.get("question_name", MAIN))
            if not new:
                raise UserError(
                    f"{self.folder} holds rollouts of the question {old.name}, which this study lacks. "
                    "A run only gains questions: give a larger --take, or a new --run."
                )
            if new.prompt != old.prompt:
                changed.add("instruction" if new.instruction != old.instruction else "question")
            elif new.follow_up != old.follow_up and row["challenge_text"] is not None:
                changed.add("follow_up")
        if rows and study.thought != self.study.thought:
            changed.add("thought")
        if changed:
            raise UserError(
                f"The rollouts in {self.folder} were made with another {', '.join(sorted(changed))}. "
                "Give a new --run for the changed study."
            )
        self.study, self.manifest["study"] = study, study.model_dump()
        self._save()

    def _state(self, stage: str) -> str:
        names = list(self.STAGES)
        if stage == "timeline":
            # Its probabilities are in the options' order, which a fingerprint of the study does not see.
            orders = [question.listed for question in self.study.asked.values()]
            trusted = self.stages.get("judge", {}).get("trusted")
            digests = self._digests(["rollouts", "judge", stage])
            return files.fingerprint(digests, self.study.model_dump(), orders, trusted)
        digests = self._digests(names[: names.index(stage) + 1])
        if stage == "rollouts":
            return files.fingerprint(digests)
        unread: Record = dict.fromkeys(["premise", "variants", "timeline", *["oracle"] * (stage == "judge")], True)
        unread["questions"] = {"__all__": {"premise", "variants"}} if self.study.questions else True
        return files.fingerprint(digests, self.study.model_dump(exclude=unread))
