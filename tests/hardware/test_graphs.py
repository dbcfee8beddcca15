"""Steps and predictions as graphs, against eager code, on the pretend device."""

import gc
import weakref

import pytest
import torch

from jcpb_yolo import YOLO
from jcpb_yolo.backends.graphed import GraphedForward
from jcpb_yolo.nn.cuda_graphs import CaptureFailed, Graph, agrees
from jcpb_yolo.training.graphed import GraphedGradients, GraphedUpdate
from jcpb_yolo.training.step import Verdict
from tests.hardware.steps import batch_of, step_for
from tests.helpers import TINY_MODEL, put


@pytest.fixture
def tiny():
    torch.manual_seed(0)
    return YOLO(put("tiny.yaml", TINY_MODEL + "options: {second_look: true}")).model


@pytest.fixture
def carried(stock_weights):
    return YOLO().load(stock_weights).model


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def test_padded_labels_give_the_eager_numbers_as_their_room_grows(carried, gpu):
    eager, padded = step_for(carried, "cuda"), step_for(carried, "cuda")
    graphed = GraphedGradients(padded)
    for seed, count in enumerate([3, 0, 20, 150, 7]):
        results = []
        for accumulate in (eager.accumulate, graphed):
            torch.manual_seed(seed)
            results.append(accumulate(batch_of(count, seed, "cuda")))
        assert torch.allclose(*results, rtol=1e-4)
        assert agrees(padded.total, eager.total, 1e-3)
    assert all(map(torch.allclose, eager.model.buffers(), padded.model.buffers()))
    assert gpu.captures == 2


@pytest.mark.parametrize("optimizer", ["MuSGD", "SGD", "AdamW"])
def test_a_replayed_update_follows_the_schedule_and_a_callback(optimizer, tiny, gpu):
    eager, other = step_for(tiny, "cuda", optimizer), step_for(tiny, "cuda", optimizer)
    start = flat(eager.parameters)
    graphed = GraphedUpdate(other)
    for index in range(8):
        gradient = torch.randn_like(eager.total)
        for step, update in ((eager, eager.update), (other, graphed)):
            for group in step.optimizer.param_groups:
                group["lr"] = 0.01 * (index + 1)
                group["weight_decay"] = 0.5 if index >= 4 else 0.0
                group |= {"momentum": 0.5 + 0.05 * index} if "momentum" in group else {}
            step.is_used[:] = [True] * len(step.is_used)
            step.total += gradient
            update(1 / (index + 2))
    assert agrees(flat(other.parameters) - start, flat(eager.parameters) - start, 1e-3)
    assert agrees(flat(other.average.tensors), flat(eager.average.tensors), 1e-4)
    assert gpu.captures == 2
    assert graphed.graph
    assert all(isinstance(group["lr"], float) for group in other.optimizer.param_groups)


def test_overflows_in_float16_lower_the_scale_and_capture_nothing(tiny, gpu):
    step, exact = step_for(tiny, "cuda", precision=torch.float16), step_for(tiny, "cuda")
    step.loss_scale.scale.fill_(2.0**22)
    graphed, batch, overflows = GraphedGradients(step), batch_of(3, device="cuda"), 0
    while torch.manual_seed(0) and graphed(batch)[-1] == Verdict.OVERFLOWED:
        overflows += 1
        assert not step.total.any()
    torch.manual_seed(0)
    exact.accumulate(batch)
    assert overflows > 3
    assert step.loss_scale.scale == 2.0 ** (22 - overflows)
    assert agrees(step.total, exact.total, 0.1)
    step.loss_scale.scale.fill_(2.0**30)
    assert graphed(batch)[-1] == Verdict.OVERFLOWED
    assert gpu.captures == 1


def test_a_gradient_that_no_scale_can_save_counts_as_a_bad_batch(tiny, gpu):
    step = step_for(tiny, "cuda", precision=torch.float16)
    step.parameters[0].register_hook(lambda gradient: gradient * torch.nan)
    step.loss_scale.scale.fill_(2.0**-9)
    verdicts = [step.accumulate(batch_of(3, device="cuda"))[-1] for _ in range(2)]
    assert verdicts == [Verdict.OVERFLOWED, Verdict.NOT_FINITE]


def reads_back(module, inputs, output):
    float(output.detach().sum())


def counts_its_calls(module, inputs, output):
    module.calls = getattr(module, "calls", 0) + 1
    return output * -5 if module.calls == 3 else output  # the call that is captured


@pytest.mark.parametrize(("hook", "reason"), [(reads_back, "not permitted"), (counts_its_calls, "results differ")])
def test_a_graph_that_fails_or_differs_gives_way_to_eager_code(hook, reason, tiny, gpu, capsys):
    eager, other = step_for(tiny, "cuda"), step_for(tiny, "cuda")
    other.model.model[0].register_forward_hook(hook)
    for accumulate in (eager.accumulate, GraphedGradients(other)):
        torch.manual_seed(0)
        for seed in range(2):
            accumulate(batch_of(3, seed, "cuda"))
    assert agrees(other.total, eager.total, 1e-3)

    layer = torch.nn.ReLU()
    layer.register_forward_hook(hook)
    forward = GraphedForward(lambda images: (layer(images * 2), None), layer)
    for value in range(5):
        assert forward(torch.full((3,), float(value), device="cuda"))[0].tolist() == [2 * value] * 3
    assert capsys.readouterr().out.count(reason) == 2


def test_a_failed_capture_spoils_no_later_one(gpu):
    values = torch.ones(3, device="cuda")
    with pytest.raises(CaptureFailed, match="not permitted"):
        Graph(lambda: float(values.sum()))
    assert Graph(lambda: values + 1).replay().tolist() == [2, 2, 2]


def test_a_capture_in_inference_mode_spoils_no_later_one(gpu):
    values = torch.ones(3, device="cuda")
    with torch.inference_mode():
        Graph(lambda: values + 1)
    assert Graph(lambda: values * 3).replay().tolist() == [3, 3, 3]


def test_no_old_graph_is_collected_during_a_capture(gpu):
    values = torch.ones(3, device="cuda")
    circles = [[Graph(lambda: values + 1)]]
    circles[0].append(circles[0])

    def drop_the_circle():
        if torch.cuda.is_current_stream_capturing():
            circles.clear()
            if gc.isenabled():  # then this can happen at any allocation
                gc.collect()
        return values * 3

    assert Graph(drop_the_circle).replay().tolist() == [3, 3, 3]


def test_a_dropped_model_frees_its_graphs_at_once(gpu):
    model = YOLO(put("tiny.yaml", TINY_MODEL))
    for _ in range(2):
        model(put("a.png"), device=0, imgsz=64)
    graphed = weakref.ref(model.predictor.model.graphed)
    assert graphed().is_replaying
    gc.disable()
    try:
        del model
        assert graphed() is None
    finally:
        gc.enable()
