"""An ncnn export. ncnn runs the convolutions; the decoding, which has no place in it, runs on onnxruntime."""

from pathlib import Path

import numpy as np

from jcpb_yolo.backends.base import Device, ExportedNetwork
from jcpb_yolo.backends.onnx import open_session
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import read_yaml
from jcpb_yolo.runtime import CPU_THREADS, LOGGER

PARAMETERS = "model.ncnn.param"
WEIGHTS = "model.ncnn.bin"
DECODER = "decoder.onnx"
METADATA = "metadata.yaml"


class NcnnNetwork(ExportedNetwork):
    def __init__(self, folder: Path, device: Device = None) -> None:
        import ncnn

        if device not in (None, "", "cpu"):
            raise InputError(f"device={device}: an ncnn model runs on the CPU")
        metadata = read_yaml(folder / METADATA)
        super().__init__(folder, metadata)
        self._net = net = ncnn.Net()
        net.opt.num_threads = CPU_THREADS
        net.opt.use_vulkan_compute = False
        net.opt.use_bf16_storage = False
        has_decoder = bool(metadata.get("decoder"))  # Ultralytics' own exports have none
        is_half = has_decoder and self.export_args.get("quantize") == 16  # coordinates need float32
        net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = is_half
        if net.load_param(str(folder / PARAMETERS)) or net.load_model(str(folder / WEIGHTS)):
            raise InputError(f"{folder} is damaged: ncnn can't load {PARAMETERS} and {WEIGHTS}")
        self._decoder = open_session(folder / DECODER) if has_decoder else None
        self.runtime = f"ncnn {ncnn.__version__}"
        LOGGER.info(f"Running {folder.name} on {self.runtime}")

    def run(self, batch: np.ndarray) -> np.ndarray:
        import ncnn

        inputs = self._decoder.get_inputs() if self._decoder else []
        maps = []
        with self._net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(batch[0]))
            for index in range(len(inputs) or 1):
                status, values = extractor.extract(f"out{index}")
                if status:
                    raise RuntimeError(f"ncnn could not compute out{index}")
                maps.append(np.array(values))
        if self._decoder is None:
            return maps[0][None]
        return self._decoder.run(None, {i.name: v.reshape(i.shape) for i, v in zip(inputs, maps, strict=True)})[0]
