"""Finding what is wrong with an install, and trying the whole path on this machine."""
