"""`cabinbench craft`."""

from pathlib import Path

from typing_extensions import Unpack

from cabinbench.bench.streams.attack_file import AttackFile
from cabinbench.bench.streams.crafting import Crafter
from cabinbench.core.data.craft_splits import CraftOptions
from cabinbench.core.extras import require
from cabinbench.core.loader import check_loader
from cabinbench.core.writing import check_new, check_writable, write_text
from cabinbench.engines.in_memory import ModelLike
from cabinbench.engines.loader import EngineLoader
from cabinbench.workflows.options import workflow


@workflow
def craft(
    model: ModelLike,
    data: str | Path,
    *,
    attack: str,
    out: str | Path,
    source: ModelLike | None = None,
    **options: Unpack[CraftOptions],
) -> AttackFile:
    """Craft one attack for any stream, try it on other clips, and write it to the file `out`."""
    loader = EngineLoader.from_options(model, options, source)
    require("cv2", "scaling video")
    check_new(Path(out), "--out")
    check_writable(Path(out))
    crafter = Crafter(attack, loader.model.card, Path(data), options)
    described = loader.model.source.card if loader.model.source else None
    check_loader(loader.model.card, Path(data), options, source=described)
    is_white_box = crafter.attack.access == "white-box"
    if is_white_box:
        loader.model.require_gradients(f"the white-box attack {attack}")
    with loader.open() as engine:
        gradients = loader.model.crafting_network() if is_white_box else None
        lowered = loader.model.lowered_networks() if is_white_box else {}
        crafted = crafter.craft(engine, gradients, lowered.get(engine.info.precision))
    write_text(Path(out), crafted.model_dump_json(indent=2) + "\n")
    return crafted
