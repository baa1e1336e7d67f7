"""What a cabin does to a camera's picture with no attacker, or a crude one."""

from cabinbench.attacks.base import Attack
from cabinbench.attacks.cabin import camera, light, link

CABIN_CONDITIONS: dict[str, type[Attack]] = {
    "low-light": light.LowLight,
    "glare": light.Glare,
    "infrared": light.Infrared,
    "motion-blur": camera.MotionBlur,
    "covered-lens": camera.CoveredLens,
    "shifted-camera": camera.ShiftedCamera,
    "resolution": camera.Resolution,
    "dropped-frames": link.DroppedFrames,
    "low-bit-rate": link.LowBitRate,
    "jamming": link.Jamming,
}
