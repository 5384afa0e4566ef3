"""One file for each command, holding a function of the same name. Its arguments are the flags."""
