"""Our pipeline without its network, and the network without our pipeline."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from jcpb_yolo.backends.base import Network
from jcpb_yolo.backends.onnx import open_session
from jcpb_yolo.runtime import CPU_THREADS


class StoredOutputs(Network):
    """It passes for a GPU, and runs `network` only on an image that it hasn't seen."""

    is_on_gpu = True

    def __init__(self, network):
        for name in ("names", "stride", "profile", "export_args", "input_size", "any_size", "gives_final_boxes"):
            setattr(self, name, getattr(network, name))
        self._network, self._stored = network, {}

    def __call__(self, images):
        keys = [image[::64, ::64].tobytes() for image in images]
        for key, image in zip(keys, images, strict=True):
            if key not in self._stored:
                self._stored[key] = self._network(image[None])[0]
        return [self._stored[key] for key in keys]


def recorded_inputs(model, predict):
    """What the network of `model` gets during `predict`, one image at a time."""
    sessions, inputs = model.network().sessions, []
    run = sessions.run
    sessions.run = lambda feed: inputs.extend(feed["images"][:, None]) or run(feed)
    predict()
    return inputs


def fastest_seconds(content, inputs, side_by_side=True):
    """In float32: with every core on one image, or with a core for each."""
    import openvino  # after jcpb_yolo, which turns its telemetry off

    times = []
    for streams in {1, CPU_THREADS} if side_by_side else {1}:
        session = open_session(content, threads=CPU_THREADS // streams)
        options = {"INFERENCE_PRECISION_HINT": "f32", "NUM_STREAMS": streams, "INFERENCE_NUM_THREADS": CPU_THREADS}
        compiled = openvino.Core().compile_model(openvino.Core().read_model(content), "CPU", options)
        for run in (partial(_on_onnxruntime, session), partial(_on_openvino, compiled)):
            for _ in range(2):
                start = time.perf_counter()
                with ThreadPoolExecutor(streams) as pool:
                    list(pool.map(run, [inputs[index::streams] for index in range(streams)]))
                times.append(time.perf_counter() - start)
    return min(times)


def _on_onnxruntime(session, inputs):
    for images in inputs:
        session.run(None, {"images": images})


def _on_openvino(compiled, inputs):
    request = compiled.create_infer_request()
    for images in inputs:
        request.infer([images], share_inputs=True, share_outputs=True)
