"""Conditions that a cabin camera meets with no attacker: the light, the mount and the link."""
