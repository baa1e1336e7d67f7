"""What was tried and what broke, grouped by what an attacker needs."""

from collections.abc import Iterable
from typing import NamedTuple

from cabinbench.bench.report.plain_words import Need, capitalised, need_of, plain_name
from cabinbench.bench.runs.results import Condition, Results
from cabinbench.core.text import counted


class Threat(NamedTuple):
    """The attacks that need the same access, and the most harm that any of them did."""

    need: str
    tried: str
    outcome: str
    broke: bool


def clips_made_wrong(attack: Condition) -> int:
    """Those that it fooled, and those where it missed its target but got another wrong answer."""
    return max(attack.fooled or 0, round((attack.accuracy_drop or 0) * attack.clips))


def harm_of(attack: Condition) -> float:
    return clips_made_wrong(attack) / (attack.attacked or 1)


def most_harmful(attacks: Iterable[Condition]) -> Condition | None:
    """None if no attack had a clip to try. Of equals, it is the one that needs least."""
    tried = sorted((a for a in attacks if a.attacked), key=lambda a: list(Need).index(need_of(a)))
    return max(tried, key=harm_of, default=None)


def threats_of(results: Results) -> list[Threat]:
    """An attacker who has only the feed is listed only if one was tried."""
    threats = []
    for need in Need:
        own = [a for a in results.attacks if need_of(a) is need]
        tried = capitalised(", ".join(dict.fromkeys(map(plain_name, own))))
        worst = most_harmful(own)
        if worst and (wrong := clips_made_wrong(worst)):
            where = f" on {worst.engine}" if results.engines[1:] else ""
            where += f" behind {worst.defence}" if worst.defence else ""
            where += f", for {worst.alarm}" if worst.alarm else ""
            clips = f"{wrong} of {counted(worst.attacked or 0, 'clip')}"
            outcome = f"Fooled on {clips} by {plain_name(worst)}{where}"
            threats.append(Threat(need.value, tried, outcome, broke=True))
        elif own:
            is_whole = all(a.attacked and results.can_show_strength(a) for a in own)
            outcome = "No clip was fooled" if is_whole else "No clip was fooled, but see the notes"
            threats.append(Threat(need.value, tried, outcome, broke=False))
        elif need is not Need.FEED:
            threats.append(Threat(need.value, "None on clips", "Unknown", broke=False))
    return threats
