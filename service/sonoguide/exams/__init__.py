"""Analyses whole files: one clip, or all the files of an exam. A clip is played back as if it were a live scan."""
