"""`cabinbench layers`."""

from pathlib import Path

from typing_extensions import Unpack

from cabinbench.bench.layers.measuring import add_rounding, check_profiler, time_layers
from cabinbench.bench.layers.results import LayersResult
from cabinbench.bench.report.layers_page import render_layers
from cabinbench.core.data.clip_sets import load_clip_set
from cabinbench.core.errors import InputError
from cabinbench.core.loader import check_loader
from cabinbench.core.options import CalibrationOptions, EngineOptions
from cabinbench.core.writing import write_text
from cabinbench.engines.in_memory import ModelLike
from cabinbench.engines.loader import EngineLoader
from cabinbench.export.calibration import read_sample
from cabinbench.workflows.benchmarking import check_result_file, page_beside
from cabinbench.workflows.options import workflow


class LayersOptions(EngineOptions, CalibrationOptions):
    pass


@workflow
def layers(
    model: ModelLike,
    *,
    out: str | Path,
    data: str | Path | None = None,
    split: str | None = None,
    **options: Unpack[LayersOptions],
) -> LayersResult:
    """Time each layer of the model's engine. At a lower precision, also find the error that each
    adds on the clips in `data`. The result goes to the new file `out`, and its page beside it.
    """
    if split is not None and data is None:
        raise InputError("--split needs --data DATA")
    check_result_file(Path(out), "layers.json")
    loader, clips = EngineLoader.from_options(model, options), None
    check_profiler(loader)
    source = loader.model
    source.set_up_export(options, data, loader.profile.tensorrt)
    if data is not None:
        listed = load_clip_set(
            Path(data), None, options, split=split, multi_label=True, card=source.card
        )
        check_loader(source.card, listed, options)
        _, clips = read_sample(listed, source.card.clip, source.progress)
    result = time_layers(loader)
    if data is not None or options.get("precision") or result.engine.precision in ("fp16", "int8"):
        add_rounding(result, loader, clips)
    write_text(Path(out), result.model_dump_json(indent=1) + "\n")
    write_text(page_beside(Path(out)), render_layers(result))
    return result
