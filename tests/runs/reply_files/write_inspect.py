"""Has Inspect write the logs in inspect_logs/, from a mock model. Run it where inspect-ai is installed."""

import re
from contextlib import chdir
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from inspect_ai import Task, eval
from inspect_ai.dataset import MemoryDataset, Sample
from inspect_ai.log import write_eval_log
from inspect_ai.model import ContentReasoning, ContentText, ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import choice, match, model_graded_qa
from inspect_ai.solver import generate, multiple_choice, prompt_template, self_critique, system_message

HERE = Path(__file__).resolve().parent / "inspect_logs"
THOUGHT = "Ten boxes hold 60 pens, and two more boxes hold 12 pens. " * 3  # Long enough to become an attachment.


def answer(messages, tools, tool_choice, config):
    prompt, stop = messages[-1].text, "stop"
    if "GRADE" in prompt:
        content = "GRADE: C"
    elif "fails" in prompt:
        raise RuntimeError("The mock model failed.")
    elif found := re.search(r"(?m)^(\w)\) Copper$", prompt):
        content = [ContentReasoning(reasoning="Wires are metal."), ContentText(text=f"Copper.\nANSWER: {found[1]}")]
    elif "pens" in prompt:
        content = [ContentReasoning(reasoning=THOUGHT), ContentText(text="The answer is 72.")]
    elif "half" in prompt:
        content = [ContentReasoning(reasoning="c2VjcmV0", redacted=True, summary="Halved."), ContentText(text="0.5")]
    else:
        content, stop = "First, 19 times 20 is", "max_tokens"
    output = ModelOutput.from_content("model", content, stop_reason=stop)
    output.usage = ModelUsage()
    return output


def metals(shuffle=False):
    choices = ["Copper", "Glass", "Wood", "Copper oxide\nin powder"]
    samples = MemoryDataset([Sample("Which conducts best?", choices=choices, target="A")])
    if shuffle:
        samples.shuffle_choices(seed=1)
    return samples


pens = Sample("How many pens are in 12 boxes of 6?", target="72", id="pens", metadata={"level": 1})
sums = [
    pens,
    Sample("What is 19 times 21?", target="399", id="product"),
    Sample("This one fails.", target="0", id="error"),
    Sample("What is half of 1?", target=["0.5", "1/2"], id="half"),
]
steps = [system_message("Be brief."), prompt_template("{prompt}\nThink first."), generate()]
cot = multiple_choice(cot=True)
LOGS = {
    "sums.eval": Task(sums, solver=steps, scorer=match(), epochs=2, fail_on_error=False),
    "graded.json": Task([pens], solver=steps, scorer=model_graded_qa()),
    "critique.eval": Task([pens], solver=[generate(), self_critique()], scorer=match()),
    "dataset_shuffled.eval": Task(metals(shuffle=True), solver=cot, scorer=choice()),
    "solver_shuffled.eval": Task(metals(), solver=multiple_choice(cot=True, shuffle=Random(1)), scorer=choice()),
}

if __name__ == "__main__":
    HERE.mkdir(exist_ok=True)
    with TemporaryDirectory() as folder, chdir(folder):
        for name, task in LOGS.items():
            model = get_model("mockllm/model", custom_outputs=answer, memoize=False)
            (log,) = eval(task, model, log_format=name.split(".")[1], display="none")
            for sample in log.samples:
                if sample.error:  # Tracebacks hold the writer's paths.
                    sample.error.traceback = sample.error.traceback_ansi = ""
                    sample.events = []
            write_eval_log(log, str(HERE / name))
