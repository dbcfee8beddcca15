"""The pretend device catches what a real one would."""

import pytest
import torch

from jcpb_yolo.nn.devices import Download


def captured(function):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        return graph, function()


def test_tensors_stay_on_their_side(gpu):
    there = torch.ones(3).cuda()
    assert (there * 2).is_cuda
    assert not there.cpu().is_cuda
    with pytest.raises(RuntimeError, match="same device"):
        there + torch.ones(3)
    with pytest.raises(TypeError, match="numpy"):
        there.numpy()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: float(x.sum()),
        lambda x: x.tolist(),
        lambda x: x[x > 0],
        lambda x: x[[0, 1]],
        lambda x: x.nonzero(),
        lambda x: x.new_tensor([1.0]),
        lambda x: x.cpu(),
        lambda x: x.copy_(torch.ones(3)),
    ],
)
def test_a_wait_is_counted_and_spoils_a_capture_and_its_stream(function, gpu):
    values = torch.ones(3, device="cuda")
    function(values)
    assert gpu.syncs.total() == 1
    with pytest.raises(RuntimeError, match="during capture"):
        captured(lambda: function(values))
    with pytest.raises(RuntimeError, match="during capture"):
        values + 1


def test_a_capture_runs_nothing_and_a_replay_keeps_its_numbers(gpu):
    values, gains = torch.ones(3, device="cuda"), [2]
    graph, result = captured(lambda: values.add_(1) * gains[0])
    assert values.tolist() == [1, 1, 1]
    assert result.isnan().all()
    gains[0] = 5
    graph.replay()
    graph.replay()
    assert result.tolist() == [6, 6, 6]


def test_a_download_is_not_there_until_it_is_waited_for(gpu):
    download = Download(torch.ones(2, device="cuda"))
    assert not download.is_done
    assert download._copy.isnan().all()
    assert download.wait().tolist() == [1, 1]
    assert (gpu.event_waits, gpu.syncs.total()) == (1, 0)


def test_sums_in_any_order_are_noted(gpu):
    maps = torch.ones(1, 1, 2, 2, device="cuda", requires_grad=True)
    torch.nn.functional.grid_sample(maps, maps.new_zeros(1, 1, 1, 2), align_corners=False).sum().backward()
    maps.new_zeros(1).index_add_(0, maps.new_zeros(3).long(), maps.new_ones(3))
    assert gpu.unrepeatable == {"grid_sampler_2d_backward", "index_add_"}
