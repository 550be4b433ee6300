"""ELF files, the loader and packages: finds the file, package or variable behind a fault."""
