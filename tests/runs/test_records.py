import re
from pathlib import Path

import pytest

import tiny
from foregone.errors import UserError
from foregone.replies.words import Words
from foregone.runs import settings
from foregone.runs.rollouts import reply_of
from foregone.runs.runner import run_stage
from foregone.runs.study_files import DEFAULT, load_study
from foregone.runs.workers import lock

PATH = Path("records.jsonl")
INPUTS = dict.fromkeys("abc", "1")


def stage(inputs=INPUTS, fail_after=None):
    """Runs a stage, and returns the keys that it had to work on."""
    done = []

    def work(todo):
        for key in todo:
            if len(done) == fail_after:
                raise KeyboardInterrupt
            done.append(key)
            yield key, {"text": f"{key}\u2028\u2029\u0085é🚗"}

    run_stage(PATH, None, inputs, work)
    return done


@pytest.mark.parametrize("file", ["records.jsonl", "records.jsonl.journal"])
def test_a_record_cut_at_any_byte_is_done_again(file):
    stage()
    whole = PATH.read_bytes()
    for cut in range(len(whole)):
        PATH.unlink()
        Path(file).write_bytes(whole[:cut])
        stage()
        assert PATH.read_bytes().rstrip() == whole.rstrip()
    assert tiny.lines(PATH)[0]["text"] == "a\u2028\u2029\u0085é🚗"


def test_only_what_is_missing_or_changed_is_done():
    with pytest.raises(KeyboardInterrupt):
        stage(fail_after=2)
    assert stage() == ["c"]
    assert stage() == []
    assert stage(INPUTS | {"b": "2"}) == ["b"]


def test_a_stage_that_fails_to_start_loses_nothing():
    stage()
    with pytest.raises(KeyboardInterrupt):
        stage(dict.fromkeys("abc", "2"), fail_after=0)
    assert stage() == []


def test_a_damaged_or_foreign_file_is_named_and_left_alone():
    for text, cause in [("{oops\n{}\n", "line 1 is not valid JSON"), ('{"theirs": 1}\n', "not written by foregone")]:
        PATH.write_text(text)
        with pytest.raises(UserError, match=cause):
            stage()
        assert PATH.read_text() == text


def test_a_second_process_is_refused():
    with lock(PATH), pytest.raises(UserError, match="Another process"), lock(PATH):
        pass


def descendants(kind):
    return [kind, *(found for child in kind.__subclasses__() for found in descendants(child))]


def test_every_setting_has_one_kind_and_help():
    kinds = descendants(settings.Settings)
    assert {"RolloutSettings", "SteeringSettings", "TimelineSettings"} <= {kind.__name__ for kind in kinds}
    for field in (field for kind in kinds for field in kind.model_fields.values()):
        assert sum(isinstance(note, settings.Kind) for note in field.metadata) == 1
        assert field.description


def test_a_study_saved_on_windows_is_the_same_study():
    Path("mine.toml").write_bytes(b"\xef\xbb\xbf" + DEFAULT.read_bytes().replace(b"\n", b"\r\n"))
    assert load_study(Path("mine.toml")) == load_study()
    Path("mine.toml").write_text(DEFAULT.read_text().replace('correct = "drive"', 'correct = "Drive "'))
    assert load_study(Path("mine.toml")) == load_study()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("follow_up =", "folow_up =", "folow_up: unknown key .did you mean follow_up"),
        ("keep_out =", "keepout =", "oracle.keepout: unknown key .did you mean keep_out"),
        ('correct = "drive"', 'correct = "fly"', "correct: 'fly' is not one of walk, drive"),
        ('"walked"', '"drove"', "'drove' belongs to two options"),
        ("walk = [", "none = [", "cannot be called 'none'"),
        ('name = "carwash"', "name = carwash", "not valid TOML.*line 5"),
    ],
)
def test_a_mistake_in_a_study_is_named(old, new, cause):
    Path("mine.toml").write_text(DEFAULT.read_text().replace(old, new))
    with pytest.raises(UserError, match=cause):
        load_study(Path("mine.toml"))


def test_the_code_knows_no_option():
    root = tiny.ROOT
    sources = [*root.glob("*.py"), *root.glob("foregone/**/*.py"), *root.glob("vendored/**/*.py")]
    assert len(sources) > 30
    assert [path.name for path in sources if re.search(r"\b(walk|drive)\b", path.read_text(), re.I)] == []


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("Driving is best", "drive"),
        ("in the driveway, on the sidewalk", "neither"),
        ("**Walk** or _drive_?", "both"),
        ("还是walk吧", "walk"),
    ],
)
def test_words_count_whole_and_inflected(text, named):
    assert load_study().words.named(text) == named


def test_a_span_that_cuts_a_word_sees_the_whole_word():
    words = load_study().words
    assert words.named("the driveway", 0, 9) == "neither"
    assert words.named("go walking", 7, 10) == "walk"
    assert Words({"go": [], "go by train": []}).named("Go by\ntrain") == "go by train"


@pytest.mark.parametrize(
    ("text", "more", "think", "visible"),
    [
        (" Walk. ", {}, None, (1, "Walk.")),
        ("<think>walk?</think>\n\nDrive.", {}, (7, "walk?"), (22, "Drive.")),
        ("<think>So, walk", {}, (7, "So, walk"), None),
        ("So, walk", {"prompt_opens_think": True}, (0, "So, walk"), None),
        ("Hm.</think>Drive.", {"thinking_mode": "on"}, (0, "Hm."), (11, "Drive.")),
        ("Well. <think>walk", {}, None, (0, "Well.")),
    ],
)
def test_thinking_is_told_from_the_visible_reply(text, more, think, visible):
    reply = reply_of(tiny.published(text, **more))
    assert (reply.thought, reply.visible) == (think, visible)


@pytest.mark.parametrize("cut", range(1, 60, 7))
def test_a_record_cut_twice_over_is_still_whole(cut):
    stage()
    whole = PATH.read_bytes()
    PATH.unlink()
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            stage(INPUTS | dict.fromkeys("xyz", "1"), fail_after=2)
        (journal,) = Path().glob("*.journal")
        journal.write_bytes(journal.read_bytes()[:-cut])
    stage()
    assert PATH.read_bytes() == whole
