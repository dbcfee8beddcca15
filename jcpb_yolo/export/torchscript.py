"""Making a traced model run on any device."""

from pathlib import Path

import torch


def follow_the_input_device(file: Path) -> None:
    """Tracing writes the device of every new tensor as a constant, which loading onto a GPU doesn't change."""
    extra = {"config.txt": ""}
    module = torch.jit.load(file, _extra_files=extra)
    graph = module.graph
    torch._C._jit_pass_inline(graph)
    device = graph.create("prim::device", [list(graph.inputs())[1]])  # the first input is the module itself
    device.output().setType(torch._C.DeviceObjType.get())
    graph.prependNode(device)
    for constant in graph.findAllNodes("prim::Constant"):
        if isinstance(constant.output().type(), torch._C.DeviceObjType):
            constant.output().replaceAllUsesWith(device.output())
    torch._C._jit_pass_dce(graph)
    torch.jit.save(module, file, _extra_files=extra)
