"""The papers' claims. Each paper's module has ``study(setting: Setting) -> Study``."""
