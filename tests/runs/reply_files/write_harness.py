"""Has lm-evaluation-harness write the files in harness/, from a mock server. It needs lm-eval[api] and transformers."""

import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

HERE = Path(__file__).resolve().parent / "harness"
CHATML = "{% for m in messages %}<|im_start|>{{m.role}}\n{{m.content}}<|im_end|>\n{% endfor %}<|im_start|>assistant\n\n"
CALLS = count(1)
DOCS = [
    {
        "q": "How many pens are in 12 boxes of 6?",
        "a": "12 * 6 = <<12*6=72>>72\n#### 72",
        "choices": ["7", "72"],
        "n": 1,
    },
    {"q": "What is 19 times 21?", "a": "400 - 1 = 399\n#### 399", "choices": ["399", "400"], "n": 0},
]
SHOTS = {"sampler": "first_n", "samples": [{"q": "What is 1 + 1?", "a": "#### 2"}]}
FILTERS = [
    {"name": name, "filter": [{"function": "regex", "regex_pattern": pattern}, {"function": "take_first"}]}
    for name, pattern in (("strict", r"#### (\d+)"), ("flexible", r"is (\d+)"))
]
BASE = {
    "dataset_path": "json",
    "dataset_kwargs": {"data_files": {"test": "docs.jsonl"}},
    "test_split": "test",
    "output_type": "generate_until",
    "doc_to_text": "Question: {{q}}\nAnswer:",
    "doc_to_target": "{{a}}",
    "metric_list": [{"metric": "exact_match"}],
}
LETTERED = "{{q}}\nA. {{choices[0]}}\nB. {{choices[1]}}\nAnswer:"
TASKS = {
    "sums": BASE | {"num_fewshot": 1, "fewshot_config": SHOTS, "repeats": 2, "filter_list": FILTERS},
    "indexed": BASE | {"doc_to_text": LETTERED, "doc_to_target": "n", "doc_to_choice": ["A", "B"]},
    "numbers": BASE | {"doc_to_target": "n"},
    "listed": BASE | {"doc_to_target": "choices"},
    "ranked": BASE
    | {"output_type": "multiple_choice", "doc_to_target": "n", "doc_to_choice": "choices"}
    | {"metric_list": [{"metric": "acc"}]},
}


class Mock(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        text = f"Try {next(CALLS)}. The answer is 72."
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"index": 0, "text": text, "message": {"content": text}}]}).encode())


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", 0), Mock)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    mock = f"model=mock/writer,base_url=http://127.0.0.1:{server.server_port}"
    served = ["--model_args", f"{mock},tokenizer_backend=none,tokenized_requests=False"]
    tokenized = ["--model_args", f"{mock},tokenizer_backend=huggingface,tokenizer=./tokenizer"]
    chat = ["--apply_chat_template", "--system_instruction", "Be brief."]
    runs = {
        "plain": ["--model", "local-completions", *served, "--tasks", "sums,indexed,numbers,listed"],
        "chat": ["--model", "local-chat-completions", *served, "--tasks", "sums", *chat],
        "templated": ["--model", "local-completions", *tokenized, "--tasks", "numbers", *chat],
        "ranked": ["--model", "dummy", "--tasks", "ranked"],
    }
    shutil.rmtree(HERE, ignore_errors=True)
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "docs.jsonl").write_text("".join(json.dumps(doc) + "\n" for doc in DOCS))
        words = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
        tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, eos_token="?", chat_template=CHATML)
        tokenizer.save_pretrained(folder / "tokenizer")
        for task, config in TASKS.items():
            (folder / f"{task}.yaml").write_text(json.dumps(config | {"task": task}))
        for run, flags in runs.items():
            command = [sys.executable, "-m", "lm_eval", "run", *flags, "--include_path", ".", "--log_samples"]
            offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": name}
            subprocess.run([*command, "--output_path", run], cwd=folder, env=offline, check=True)
            (HERE / run).mkdir(parents=True)
            for path in (folder / run).rglob("*.json*"):
                text = path.read_text().replace(name, ".")
                if path.suffix == ".json":
                    text = json.dumps(json.loads(text) | {"pretty_env_info": ""}) + "\n"
                (HERE / run / path.name).write_text(text)
