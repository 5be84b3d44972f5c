"""What only a GPU can show. Each fast path is held to plain `transformers` in float32."""

import gc
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

import tiny
import tiny_studies
from decoding_cases import assert_same_replies, mixed_requests, uneven_requests
from foregone.engine import fast_layers
from foregone.engine.families import blocks_of
from foregone.engine.graphs import Recorder
from foregone.engine.loading import load_engine
from foregone.engine.requests import Request, Sampling
from foregone.runs.settings import BatchSettings

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device"),
    pytest.mark.filterwarnings("error:This model's decode step cannot be a CUDA graph", "error:Triton does not work"),
]
GPU = torch.device("cuda:0")
every_family = pytest.mark.parametrize("family", [*tiny.FAMILIES, "phi3"])


@pytest.fixture
def recorded(monkeypatch):
    """Whether each attempt at a graph gave one."""
    found, record = [], Recorder.record

    def watched(self, step):
        found.append(bool(replay := record(self, step)))
        return replay

    monkeypatch.setattr(Recorder, "record", watched)
    return found


def assert_greedy(model, request, reply):
    """By one plain pass on the processor, under the request's steering."""

    def steer(_module, _inputs, out):
        for edit in request.edits:
            out[0, edit.positions[0] :] += edit.vectors_PD

    with blocks_of(model)[1].register_forward_hook(steer):
        logits = tiny.plain_logits(model, [*request.ids, *reply.ids])[len(request.ids) - 1 : -1]
    assert len(reply.ids) == request.max_new_tokens
    torch.testing.assert_close(logits[range(len(logits)), reply.ids], logits.amax(1), atol=1e-3, rtol=0)


@pytest.mark.parametrize("with_kernels", [True, False])
@every_family
def test_turns_choices_edits_and_an_adapter_give_what_the_processor_does(family, with_kernels, model_folder, recorded):
    results = []
    for device in (GPU, tiny.CPU):
        engine = load_engine(model_folder(family), device, "float32", BatchSettings(batch_size=5))
        engine.model.stop_ids = frozenset(range(100, 115))
        if not with_kernels:
            engine.model.kernels = None
        name, (inputs, outputs) = next(iter(engine.model.linears.items()))
        adapter = engine.model.placed({name: (torch.full((2, inputs), 0.1), torch.full((outputs, 2), 0.1))})
        results.append(dict(engine.generate(mixed_requests(), adapter, layers=[2])))
    assert_same_replies(*results)
    assert recorded
    assert all(recorded)


@pytest.mark.parametrize(("steered", "batch_size"), [(False, 5), (True, 16)])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_one_graph_serves_rows_that_come_and_go_and_matches_plain(family, steered, batch_size, model_folder, recorded):
    engine = load_engine(model_folder(family), GPU, "float32", BatchSettings(batch_size=batch_size))
    if not engine.model.kernels:
        pytest.skip("this GPU is too old for Triton")
    engine.model.stop_ids, model = frozenset(), tiny.plain(model_folder(family))
    requests = [Request(r.ids, r.edits, 3 * r.max_new_tokens) for r in uneven_requests(16, steered)]
    for index, reply in engine.generate(requests):
        assert_greedy(model, requests[index], reply)
        # Memory that the graph reads and nothing owns would be handed out here.
        _ = [torch.full((2**n,), torch.nan, device=GPU) for n in range(14) for _ in range(9)]
    assert recorded == [True]


@pytest.mark.parametrize("family", ["qwen3", "gemma3"])
def test_bfloat16_strays_from_float32_no_further_than_plain_does(family, tmp_path):
    sizes = {"hidden_size": 256, "intermediate_size": 512, "head_dim": 128, "initializer_range": 0.05}
    folder = tiny.save_model(family, tmp_path, **sizes)
    engine, ids = load_engine(folder, GPU, "bfloat16"), [4 + n * 37 % 590 for n in range(400)]
    assert any(isinstance(part, fast_layers.Fused) for part in engine.model.module.modules())
    # The first half goes through the tree, and the second through the pages.
    turns = Request(ids[:200], max_new_tokens=1, positions=range(200), then=[Request(ids[200:], positions=range(200))])
    ((_, reply),) = engine.generate([turns], layers=[3])
    whole, read = [*ids[:200], *reply.ids, *ids[200:]], [*range(200), *range(-200, 0)]
    exact = tiny.plain_resid(tiny.plain(folder), whole, 3)[read]
    rounded = tiny.plain_resid(AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16), whole, 3)[read]
    ours, plain = ((found - exact).view(2, -1).norm(dim=1) for found in (reply.resid_PLD[:, 0], rounded))
    assert (ours < 1.2 * plain).all()


def test_a_step_that_cannot_be_recorded_warns_and_leaves_the_device_usable(model_folder):
    engine, request = load_engine(model_folder("llama"), GPU, "float32"), Request([5, 6], max_new_tokens=50)
    engine.model.stop_ids = frozenset()
    engine.model.blocks[2].register_forward_hook(lambda _module, _inputs, out: out * float(out.isfinite().all()))
    with pytest.warns(UserWarning, match="cannot be a CUDA graph"):
        ((_, reply),) = engine.generate([request])
    assert_greedy(tiny.plain(model_folder("llama")), request, reply)
    torch.cuda.empty_cache()
    assert 0 < torch.rand(9, device=GPU).mean() < 1


def test_memory_does_not_grow_from_call_to_call(model_folder):
    engine, held = load_engine(model_folder("llama"), GPU, "float32"), []
    requests = [Request([5, 6], max_new_tokens=40, sampling=Sampling(1.0), seed=n) for n in range(9)]
    gc.disable()
    try:
        for _ in range(6):
            list(engine.generate(requests))
            held.append((torch.cuda.memory_allocated(), torch.cuda.memory_reserved()))
    finally:
        gc.enable()
    assert held[1] == held[-1]


def test_running_out_of_memory_while_recording_loses_nothing(model_folder):
    engine, requests = load_engine(model_folder("llama"), GPU, "float32"), uneven_requests(9)
    expected, batch_size = dict(engine.generate(requests)), engine.batch_size

    def ask_too_much(*_):
        if torch.cuda.is_current_stream_capturing() and engine.batch_size == batch_size:
            torch.empty(2**42, device=GPU)

    engine.model.blocks[2].register_forward_hook(ask_too_much)
    assert (dict(engine.generate(requests)), engine.batch_size) == (expected, batch_size // 2)


@pytest.mark.parametrize("study", tiny_studies.COMMANDS)
def test_a_whole_study_gives_the_processors_records(study, foregone, prepared, tmp_path, monkeypatch, recorded):
    monkeypatch.chdir(prepared)
    for device in ("cpu", "cuda"):
        foregone(*tiny_studies.command(study, tmp_path / device), "--device", device)
    assert "cuda" in Path(tmp_path, "cuda", "manifest.json").read_text()
    tiny_studies.assert_same_records(tmp_path / "cuda", tmp_path / "cpu")
    assert all(recorded)
