"""Calls that change before PyTorch dispatches them: they look at values, or no op shows what they do."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from xlab.frontend.torch.decompositions.losses import gaussian_nll
from xlab.frontend.torch.recorder import Recorder

_FACTORS = {"add": "alpha", "sub": "alpha", "addcmul": "value", "addcdiv": "value"}


class Overrides(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function == torch.Tensor.data.__set__:
            return self._set_data(*args)
        function = gaussian_nll if function is torch.nn.functional.gaussian_nll_loss else function
        kwargs = dict(kwargs or {})
        # `x.add_(y, alpha=t)` would read the tensor `t` as a number. It becomes `x.add_(y * t)`.
        factor = _FACTORS.get(getattr(function, "__name__", "").rstrip("_"), "")
        if len(args) > 1 and torch.is_tensor(kwargs.get(factor)):
            args = (args[0], args[1] * kwargs.pop(factor), *args[2:])
        return function(*args, **kwargs)

    def _set_data(self, x: torch.Tensor, new: torch.Tensor) -> None:
        """`x.data = new`, and so `x.data -= step`, would give a real weight a fake tensor's memory."""
        recorder = self._recorder
        x, new = map(recorder.inputs.stand_in, (x, new))
        if x is new or not any(x is each.fake for each in recorder.inputs.all):
            x.data = new
        elif (x.shape, x.dtype, x.device) == (new.shape, new.dtype, new.device):
            x.data = new if x.stride() == new.stride() else torch.empty_like(x).copy_(new)
            recorder.memory.write(x, recorder.read(x))
        else:
            raise recorder.refusal("this changes a weight's shape, type or device. Do that before tracing")
