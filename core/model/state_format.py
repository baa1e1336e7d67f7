"""The `state` section of `model.yaml`."""

from pydantic import Field

from cabinbench.core.settings import Settings


class StateFormat(Settings):
    """How a streaming model is called. What it carries from call to call starts at zero."""

    frames: int = Field(default=1, ge=1, le=1024, description="the frames in each call, such as 1")
    carry: dict[str, str] = Field(
        default={}, description="each state's input and the output that feeds it, as {h: h_next}"
    )
