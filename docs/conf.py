"""Sphinx settings."""

from calib_bnn import __version__

project = "calib-bnn"
author = "The calib-bnn developers"
copyright = "2026, the calib-bnn developers"
release = __version__

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build", "_templates", "examples"]
templates_path = ["_templates"]
html_theme = "furo"
html_title = "calib-bnn"

autodoc_typehints = "none"
napoleon_use_ivar = True
sphinx_gallery_conf = {
    "examples_dirs": "examples",
    "gallery_dirs": "gallery",
    "download_all_examples": False,
    "write_computation_times": False,
}
