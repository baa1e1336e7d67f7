"""`cabinbench export`."""

from pathlib import Path

from typing_extensions import Unpack

from cabinbench.core.errors import InputError
from cabinbench.core.loader import check_loader
from cabinbench.core.model.bundle import MANIFEST, Manifest, save_bundle
from cabinbench.core.options import BuildOptions, CalibrationOptions
from cabinbench.core.progress import no_progress
from cabinbench.core.writing import check_free
from cabinbench.engines.in_memory import ModelLike
from cabinbench.engines.loader import choose_profile
from cabinbench.engines.model_source import ExportOptions, ModelSource, parse_precisions
from cabinbench.export.calibration import CalibrationData
from cabinbench.export.mixing.options import Mixing, MixingOptions
from cabinbench.workflows.options import workflow


class ExportCommandOptions(BuildOptions, CalibrationOptions, MixingOptions):
    pass


@workflow
def export(
    model: ModelLike, *, out: str | Path, **options: Unpack[ExportCommandOptions]
) -> Manifest:
    """Export a `model.yaml` or a `Model` to a bundle in the folder `out`."""
    if isinstance(model, str | Path) and Path(model).is_dir():
        raise InputError(f"{model} is a folder; give the model.yaml to export")
    wanted = ExportOptions(
        parse_precisions(options.get("precision")),
        CalibrationData.from_options(options),
        choose_profile(options.get("profile"), for_tensorrt=False).tensorrt,
        Mixing.from_options(options),
    )
    source = ModelSource(model, options=wanted, progress=options.get("progress", no_progress))
    check_free(Path(out), marker=MANIFEST, what="bundle")
    if wanted.calibration:
        check_loader(source.card, wanted.calibration.path, options)
    if wanted.mixing != Mixing() and not any(g.mixture for g in source.bundle.manifest.graphs):
        raise InputError(
            "--keep and --max-error need a float32 model, and --precision fp16 or int8"
        )
    save_bundle(source.bundle, Path(out))
    return source.bundle.manifest
