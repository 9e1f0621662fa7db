"""Readers and writers of files. They import no kernel and no algorithm."""
