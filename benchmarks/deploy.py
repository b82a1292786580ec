"""Frozen models at batch 1, against ONNX Runtime and OpenVINO. Those are imported only for these tables."""

import copy
import statistics
import subprocess
import sys
import tempfile
import types
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from networks import ALL_NETWORKS
from safetensors.torch import save_file
from steps import case_file, make_case
from timing import ROUNDS, Figures, Hem, header, median_of, milliseconds, row
from torch import Tensor, nn

Engine = Callable[[], object]

# No other benchmark has any but the first.
TORCHVISION_MODELS = ["resnet18", "resnet50", "vgg11", "densenet121", "squeezenet1_1", "shufflenet_v2_x1_0"]
TORCHVISION_MODELS += ["regnet_y_400mf", "mobilenet_v3_large", "convnext_tiny", "swin_t"]
TIMM_MODELS = ["ghostnet_100", "mobilevit_xxs", "resnest14d", "vit_tiny_patch16_224"]


def export(model: nn.Module, batch: Tensor, path: Path) -> None:
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (batch,), path, input_names=["input"], opset_version=20, dynamo=False)


def onnx_runtime(path: Path, batch: Tensor) -> Engine:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options)
    inputs = {"input": batch.numpy()}
    return lambda: session.run(None, inputs)


def openvino(path: Path, batch: Tensor) -> Engine:
    import openvino

    # By default it would round to bfloat16, where the CPU has that.
    settings = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    inputs = [batch.numpy()]
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)


def time_engine(make: Callable[[Path, Tensor], Engine], path: Path, batch: Tensor) -> Figures:
    """The engine ends with its turn, since its threads would go on spinning through the next one."""
    return {"time": milliseconds(make(path, batch), 0.5)}


def first_result(path: Path) -> Figures:
    script = Path(__file__).with_name("first_result.py")
    command = [sys.executable, str(script), str(path), str(torch.get_num_threads())]
    return {"first result": float(subprocess.check_output(command))}


def require_error_below(name: str, figures: Figures, key: str, limit: float) -> None:
    if not figures[key] < limit:
        sys.exit(f"{name}: hem's {key} against PyTorch is {figures[key]}")


def compare_frozen(hem: Hem, names: list[str]) -> None:
    header("Frozen, batch 1", "hem", "ONNX Runtime", "OpenVINO", "Ratio to the faster")
    ratios = []
    for name in names:
        network = ALL_NETWORKS[name]
        model, batch, _ = make_case(network, (1, *network.batch_shape[1:]))
        with tempfile.TemporaryDirectory() as folder, case_file(model, batch, model.eval()(batch)) as case:
            path = Path(folder) / "model.onnx"
            export(model, batch, path)
            rounds = [
                (hem("frozen", name, case), time_engine(onnx_runtime, path, batch), time_engine(openvino, path, batch))
                for _ in range(ROUNDS)
            ]
        require_error_below(name, rounds[0][0], "error", 1e-4)
        times = [median_of(runs, "time") for runs in zip(*rounds, strict=True)]
        ratios.append(min(times[1:]) / times[0])
        row(name, *(f"{each:.3g} ms" for each in times), f"{ratios[-1]:.2f}x")
    row("**geometric mean**", "", "", "", f"**{statistics.geometric_mean(ratios):.2f}x**")


def public_model(name: str) -> tuple[nn.Module, Tensor]:
    """Untrained, but with the statistics of a batch, and no layer that starts as zeros."""
    # These registrations need torchvision's compiled ops, which load only with the PyTorch that they were built for.
    sys.modules["torchvision._meta_registrations"] = types.ModuleType("_meta_registrations")
    import timm
    import torchvision

    torch.manual_seed(0)
    model = timm.create_model(name) if name in TIMM_MODELS else torchvision.models.get_model(name)
    side = model.default_cfg["input_size"][1] if name in TIMM_MODELS else 224
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += torch.randn_like(parameter) * 0.1 * (parameter.abs().max() < 1e-4)
        for layer in model.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = 0.7
        model(torch.randn(2, 3, side, side))
    return model.eval(), torch.randn(1, 3, side, side)


def compare_loaded(hem: Hem) -> None:
    header(
        "Loaded and frozen",
        "hem",
        "ONNX Runtime",
        "Ratio",
        "First result: hem, ONNX Runtime",
        "Error: output, gradient",
    )
    ratios = []
    for name in TORCHVISION_MODELS + TIMM_MODELS:
        model, batch = public_model(name)
        exact = batch.double().requires_grad_()
        target = copy.deepcopy(model).double()(exact)
        target.pow(2).sum().backward()
        with tempfile.TemporaryDirectory() as folder:
            path, case = Path(folder) / "model.onnx", Path(folder) / "case.safetensors"
            export(model, batch, path)
            save_file(
                {"input": batch, "target": target.float().contiguous(), "gradient": exact.grad.contiguous()}, case
            )
            rounds = [
                (hem("onnx", str(path), str(case)), time_engine(onnx_runtime, path, batch) | first_result(path))
                for _ in range(ROUNDS)
            ]
        ours, theirs = zip(*rounds, strict=True)
        require_error_below(name, ours[0], "error", 1e-3)
        times = [median_of(runs, "time") for runs in (ours, theirs)]
        ratios.append(times[1] / times[0])
        firsts = ", ".join(f"{median_of(runs, 'first result'):.0f} ms" for runs in (ours, theirs))
        errors = f"{ours[0]['error']:.0e}, {ours[0]['gradient error']:.0e}"
        row(name, *(f"{each:.3g} ms" for each in times), f"{ratios[-1]:.2f}x", firsts, errors)
    row("**geometric mean**", "", "", f"**{statistics.geometric_mean(ratios):.2f}x**", "", "")
